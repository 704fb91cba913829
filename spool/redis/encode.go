package redis

import (
	"fmt"

	"github.com/sluice/sluice/spool"
)

// membersPerCommand keeps a command under the 8,000 values of Lua's unpack.
const membersPerCommand = 2000

// commit is some batches in Redis's terms.
type commit struct {
	// shard is any one of theirs.
	shard  spool.Shard
	fences []fence
	// commands each hold a name, a key and the other arguments.
	commands   [][]any
	valueBytes int
	// revisits says that a command follows one that may have removed its key.
	revisits bool
}

// fence is a shard's fence, with its values around the commit.
type fence struct{ key, before, after string }

func (s *Spool) encode(batches []*spool.Batch) (*commit, error) {
	c := &commit{shard: batches[0].Shard, fences: make([]fence, len(batches))}
	for i, batch := range batches {
		c.fences[i] = fence{s.keys.fence(batch.Shard), fenceValue(batch.Token, batch.Number-1), fenceValue(batch.Token, batch.Number)}
		for _, ch := range netChanges(batch.Ops) {
			if err := c.add(s.keys.collection(spool.Name{Shard: batch.Shard, Key: ch.in}), ch); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
}

// add appends the commands for one collection's change.
func (c *commit) add(key string, ch *change) error {
	mayBeGone := ch.dropped
	if ch.dropped {
		c.commands = append(c.commands, []any{"UNLINK", key})
	}
	for _, ops := range [][]*spool.Op{ch.removals, ch.additions} {
		for len(ops) > 0 {
			n := min(len(ops), membersPerCommand)
			if ops[0].Verb == spool.Append {
				n = 1 // XADD takes one entry.
			}
			if err := c.addCommand(key, ops[:n]); err != nil {
				return err
			}
			c.revisits = c.revisits || mayBeGone
			// Unlike these, a stream outlives its last entry.
			mayBeGone = ops[0].Verb == spool.Remove || ops[0].Verb == spool.Delete
			ops = ops[n:]
		}
	}
	return nil
}

var commandNames = map[spool.Verb]string{
	spool.Append: "XADD", spool.Erase: "XDEL",
	spool.Insert: "ZADD", spool.Remove: "ZREM",
	spool.Put: "HSET", spool.Delete: "HDEL",
}

// addCommand appends operations that share a verb. Keys go by pointer, which
// spares each an allocation.
func (c *commit) addCommand(key string, ops []*spool.Op) error {
	command := append(make([]any, 0, 3+2*len(ops)), commandNames[ops[0].Verb], key)
	for _, op := range ops {
		switch op.Verb {
		case spool.Append:
			command = append(command, entryID(op.ID), blockField, op.Value)
		case spool.Erase:
			command = append(command, entryID(op.ID))
		case spool.Insert:
			command = append(command, "0", &op.Key)
		case spool.Put:
			command = append(command, &op.Key, op.Value)
		case spool.Remove, spool.Delete:
			command = append(command, &op.Key)
		default:
			return fmt.Errorf("unknown spool verb %d", op.Verb)
		}
		c.valueBytes += len(op.Value)
	}
	c.commands = append(c.commands, command)
	return nil
}
