package electd

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "electd/electionpb"
)

// No node allows a longer drain or lease. The bound keeps sums of durations from overflowing.
const longest = 24 * time.Hour

func durationFrom(field *durationpb.Duration, unset time.Duration) time.Duration {
	switch duration := field.AsDuration(); {
	case field == nil || duration < 0:
		return unset
	case duration > longest:
		return longest
	default:
		return duration
	}
}

// take applies one answer. Holds that lapsed before it came have been detached by the lock.
func (c *campaigns) take(s *session, answer *pb.CampaignManyResponse) {
	c.lock()
	defer c.unlock()
	c.trouble = nil
	sent, isInOrder := s.heartbeats.answer(answer.Sequence)

	// Before the extension, which is not for these.
	for _, revoked := range answer.Revoked {
		c.revoke(s, revoked, isInOrder)
	}
	for _, granted := range answer.Granted {
		if old := s.holds[granted.Election]; old != nil && old.epoch < granted.Epoch {
			c.revoke(s, &pb.Hold{Election: old.name, Epoch: old.epoch}, false)
		}
	}
	if isInOrder {
		s.extend(sent, answer)
	}
	for _, granted := range answer.Granted {
		c.accept(s, granted, isInOrder && c.now < s.term.deadline())
	}
	for _, asked := range answer.StopRequested {
		if h := c.find(s, asked); h != nil {
			c.ask(h)
			if h.isTaken {
				c.limit(h, c.now+durationFrom(answer.DrainTimeout, longest))
			} else {
				c.release(h)
			}
		}
	}
	for _, granted := range answer.Granted {
		c.offer(granted.Election)
	}
	for _, refusal := range answer.Refused {
		c.refuse(s, refusal)
	}
	if len(s.holds) > 0 {
		c.schedule(s.term.warning())
	}
	if len(s.unsent) > 0 {
		signal(s.wake)
	}
}

func (s *session) extend(sent time.Duration, answer *pb.CampaignManyResponse) {
	if interval := durationFrom(answer.HeartbeatInterval, 0); interval > 0 && interval != s.heartbeats.interval {
		s.heartbeats.interval = interval
		signal(s.wake)
	}
	granted := term{ends: sent + durationFrom(answer.ValidFor, 0), margin: s.heartbeats.interval}
	if len(s.holds) == 0 {
		s.term = granted // A term without holds has no past to answer for.
	}
	if granted.ends > s.term.ends {
		s.term.ends = granted.ends
	}
	// Grants shrink when a voter with a shorter lease joins.
	if granted.margin < s.term.margin {
		s.term.margin = granted.margin
	}
}

// find returns the hold that an answer lists, also if it is extended no more.
func (c *campaigns) find(s *session, listed *pb.Hold) *hold {
	for _, h := range [...]*hold{s.holds[listed.Election], c.taken[listed.Election]} {
		if h != nil && h.session == s && h.epoch == listed.Epoch {
			return h
		}
	}
	return nil
}

// revoke leaves a hold its last grant only if that is sure to have been meant for it.
func (c *campaigns) revoke(s *session, revoked *pb.Hold, keepsGrant bool) {
	if h := c.find(s, revoked); h != nil {
		h.isRevoked = true
		c.detach(h)
		if !keepsGrant && h.isTaken {
			c.limit(h, c.now)
		}
		return
	}
	// Its grant may be further down in this answer.
	group, _ := c.groupOf(revoked.Election)
	for _, wanted := range [...]*bid{c.bids[revoked.Election], group} {
		if wanted != nil {
			wanted.isNew(revoked)
		}
	}
}

// isNew tells whether an epoch is above all that were seen, and notes it.
func (b *bid) isNew(listed *pb.Hold) bool {
	if listed.Epoch <= b.seen[listed.Election] {
		return false
	}
	b.seen[listed.Election] = listed.Epoch
	return true
}

// accept makes a grant a hold, or gives it back.
func (c *campaigns) accept(s *session, granted *pb.Hold, isTimely bool) {
	if c.find(s, granted) != nil {
		return // A repeat. To give it back would resign under running work.
	}
	name := granted.Election
	wanted, shard := c.bidFor(granted)
	if wanted == nil && granted.Shards == 0 {
		c.announce(name)
	}
	if wanted == nil || !wanted.isNew(granted) || !isTimely || s.holds[name] != nil ||
		wanted.firstSent == 0 || s.heartbeats.answered < wanted.firstSent {
		s.queue(change{name: name, stopped: granted.Epoch})
		return
	}
	wanted.wasRefused = false
	s.holds[name] = &hold{
		name: name, epoch: granted.Epoch, shard: shard, bid: wanted, session: s, deadline: never, ends: never,
	}
}

func (c *campaigns) refuse(s *session, refusal *pb.Refusal) {
	err := failure(codes.Code(refusal.Code), "%s: %s", refusal.Election, refusal.Reason)
	wanted := c.bids[refusal.Election]
	if wanted != nil && isFinal(err) {
		c.dismiss(wanted, err)
		return
	}
	if wanted != nil {
		// Another stream has the node's own election, perhaps this client's last.
		s.refused = append(s.refused, change{name: wanted.name})
	} else if wanted, _ = c.groupOf(refusal.Election); wanted == nil {
		return
	}
	// The node bids for a shard again by itself.
	if !wanted.wasRefused {
		wanted.wasRefused = true
		c.logf("%v; trying again", err)
	}
}
