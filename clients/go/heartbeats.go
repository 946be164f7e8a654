package electd

import "time"

// heartbeats knows when each request of one session was sent, and so when the grant in an answer ends.
type heartbeats struct {
	// The last sequence numbers that were sent and answered.
	sequence, answered uint64
	// sent has the times of those that may yet be answered, up to sequence. One can be answered many times.
	sent     []time.Duration
	interval time.Duration
}

// next numbers a request that is about to be sent.
func (h *heartbeats) next(now time.Duration) uint64 {
	h.sequence++
	h.sent = append(h.sent, now)
	return h.sequence
}

func (h *heartbeats) unanswered() int { return int(h.sequence - h.answered) }

func (h *heartbeats) nextDue() time.Duration {
	if len(h.sent) == 0 {
		return 0
	}
	return h.sent[len(h.sent)-1] + h.interval
}

func (h *heartbeats) longestWait(now time.Duration) time.Duration {
	if h.unanswered() == 0 {
		return 0
	}
	return now - h.sent[len(h.sent)-h.unanswered()]
}

// answer returns when a request was sent, unless it never was, or a later one has been answered.
func (h *heartbeats) answer(sequence uint64) (sent time.Duration, isKnown bool) {
	if sequence == 0 || sequence < h.answered || sequence > h.sequence {
		return 0, false
	}
	h.answered = sequence
	h.sent = h.sent[len(h.sent)-h.unanswered()-1:]
	return h.sent[0], true
}
