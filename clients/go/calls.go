package electd

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"

	pb "electd/electionpb"
)

// Node is one electd process.
type Node struct {
	ID   int64
	Name string
	// Address is where its application can be reached, if it said so.
	Address string
}

// State is one node's view of an election.
type State struct {
	// Election is the full name. A node from before named elections leaves it empty.
	Election string
	// Node is the one that answered.
	Node Node
	// Leader and its fencing token are zero while there is none.
	Leader Node
	Epoch  int64
	// IsLeader tells whether Node leads. That is no right to work: it may be over when it is read.
	IsLeader bool
	// Reason says why there is no leader, for a person to read.
	Reason string
}

// HasLeader tells whether the node knows of one.
func (s State) HasLeader() bool { return s.Epoch != 0 }

func nodeFrom(node *pb.Node) Node {
	return Node{node.GetId(), node.GetName(), node.GetAddress()}
}

// stateFrom checks that the answer is about the election that was asked about.
func (c *Client) stateFrom(asked string, state *pb.State) (State, error) {
	if err := c.checkRepeated(asked, state.GetElection()); err != nil {
		return State{}, err
	}
	return State{
		Election: state.GetElection(),
		Node:     nodeFrom(state.GetNode()),
		Leader:   nodeFrom(state.GetLeader()),
		Epoch:    state.GetEpoch(),
		IsLeader: state.GetIsLeader(),
		Reason:   state.GetReason(),
	}, nil
}

// A node that is too old to know the field answers for its own election. Only its certificate can
// show that to be the one that was meant.
func (c *Client) checkRepeated(asked, answered string) error {
	switch {
	case asked == "" || asked == answered:
		return nil
	case answered != "":
		return failure(codes.FailedPrecondition, "the node was asked about %q, but answered about %q", asked, answered)
	case c.route.tls != nil && c.route.tls.Ensemble == asked:
		return nil
	}
	return failure(codes.Unimplemented,
		"this node is too old to be asked about %q by name; upgrade it, or name no election to mean its own", asked)
}

// checkNode does the same before a call that would change the wrong election.
func (c *Client) checkNode(ctx context.Context, node *connection, name string) error {
	if name == "" {
		return nil
	}
	own, err := c.state(ctx, node, "")
	if err != nil || own.Election != "" {
		return err
	}
	return c.checkRepeated(name, "")
}

// call lends a connection to one call at a time, so dropping it after a failure harms no other.
func (c *Client) call(ctx context.Context, name string, use func(context.Context, *connection) error) (err error) {
	if err := checkName("the election's name", name); err != nil {
		return err
	}
	if err := c.ended(ctx); err != nil {
		return err
	}
	c.mutex.Lock()
	node := c.spare
	c.spare = nil
	c.mutex.Unlock()
	if node == nil {
		if node, err = c.route.connect(); err != nil {
			return err
		}
	}
	bounded, cancel := c.untilClosed(ctx)
	defer cancel()
	if err := use(bounded, node); err != nil {
		node.close()
		if ended := c.ended(ctx); ended != nil {
			return ended
		}
		return node.explain(bounded, err)
	}
	c.mutex.Lock()
	if c.life.Err() == nil {
		c.spare, node = node, c.spare
	}
	c.mutex.Unlock()
	if node != nil {
		node.close()
	}
	return nil
}

func (c *Client) state(ctx context.Context, node *connection, name string) (State, error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	answer, err := node.CurrentVote(ctx, &pb.CurrentVoteRequest{Election: name})
	if err != nil {
		return State{}, node.explain(ctx, err)
	}
	return c.stateFrom(name, answer.State)
}

// State returns the node's view of an election, true at the moment of its answer.
// It fails if the node does not answer within three seconds.
func (c *Client) State(ctx context.Context, name string) (state State, err error) {
	err = c.call(ctx, name, func(ctx context.Context, node *connection) error {
		state, err = c.state(ctx, node, name)
		return err
	})
	return state, err
}

// Handover narrows what Reelect does. With the zero value, any node takes over from whichever leads.
type Handover struct {
	// Successor is the name or id of the node that should lead next.
	Successor string
	// IfEpoch makes it act only if this epoch still leads, so that a retry is safe.
	IfEpoch int64
}

// Reelect ends the present leadership, and returns the state once there is a new one.
func (c *Client) Reelect(ctx context.Context, name string, handover Handover) (state State, err error) {
	if err := checkName("the successor", handover.Successor); err != nil {
		return state, err
	}
	if handover.Successor != "" && strings.TrimSpace(handover.Successor) == "" {
		return state, invalid("the successor is blank; give a node's name or id, or leave it empty to let any node lead")
	}
	if handover.IfEpoch < 0 {
		return state, invalid("IfEpoch must be an epoch, or 0 for whichever leads, not %d", handover.IfEpoch)
	}
	err = c.call(ctx, name, func(ctx context.Context, node *connection) error {
		if err := c.checkNode(ctx, node, name); err != nil {
			return err
		}
		answer, err := node.ForceReelection(ctx, &pb.ForceReelectionRequest{
			Election: name, Successor: handover.Successor, IfEpoch: handover.IfEpoch,
		})
		if err == nil {
			state, err = c.stateFrom(name, answer.State)
		}
		return err
	})
	return state, err
}

// ReportProgress tells how up to date the application is, as a log offset or a fixed priority.
// The next election prefers the furthest. A node that restarts has forgotten it.
func (c *Client) ReportProgress(ctx context.Context, name string, progress int64) error {
	if progress < 0 {
		return invalid("progress must be zero or more, not %d", progress)
	}
	return c.call(ctx, name, func(ctx context.Context, node *connection) error {
		if err := c.checkNode(ctx, node, name); err != nil {
			return err
		}
		ctx, cancel := withPatience(ctx)
		defer cancel()
		answer, err := node.ReportProgress(ctx, &pb.ReportProgressRequest{Election: name, Zxid: progress})
		if err != nil {
			return node.explain(ctx, err)
		}
		return c.checkRepeated(name, answer.Election)
	})
}
