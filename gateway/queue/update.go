package queue

import (
	"slices"

	"github.com/sluice/sluice/gateway/message"
)

// updateFormat changes with the form of an update or of a message, since two sites may run different versions.
const updateFormat = 1

// Update is one word from an active queue to its standby. With neither Copies
// nor a Sweep it is a greeting, which asks where the standby stands.
type Update struct {
	// Source names the active queue among all that have ever existed.
	Source string
	// Settings come with a greeting, as JSON, for a standby that is yet to be made.
	Settings []byte
	// After is the position of the last copy before Copies.
	After  uint64
	Copies []Copy
	Sweep  Sweep
}

// Sweep says which messages are left of those after one position and through another.
type Sweep struct {
	After, Through uint64
	// Keep ascends.
	Keep []uint64
}

func (u *Update) greets() bool { return len(u.Copies) == 0 && u.Sweep.Through == 0 }

// Append appends the update's form for the wire.
func (u *Update) Append(b []byte) []byte {
	b = message.AppendText(message.AppendText(message.AppendNumbers(b, updateFormat), u.Source), u.Settings)
	b = message.AppendNumbers(b, u.Sweep.After, u.Sweep.Through, uint64(len(u.Sweep.Keep)))
	last := u.Sweep.After
	for _, seq := range u.Sweep.Keep {
		b, last = message.AppendNumbers(b, seq-last), seq
	}
	b, last = message.AppendNumbers(b, u.After, uint64(len(u.Copies))), u.After
	for _, c := range u.Copies {
		b = message.AppendNumbers(b, int64(c.Seq-last), c.Expires, c.Due, c.Waited)
		b, last = c.Message.Append(b), c.Seq
	}
	return b
}

var errBadUpdate = message.Errorf(message.Invalid, "this is not what a Sluice sends to its standby")

// ReadUpdate reads what [Update.Append] wrote, and shares memory with data.
func ReadUpdate(data []byte) (*Update, error) {
	const longestSource, mostKept = 200, 1 << 16
	f := message.ReadFields(data)
	if format := f.Uint(); format != updateFormat {
		return nil, message.Errorf(message.Invalid, "the active site mirrors in format %d, and the standby in %d; run the same version of Sluice at both", format, updateFormat)
	}
	u := &Update{Source: f.Text(), Settings: f.Bytes(), Sweep: Sweep{After: f.Uint(), Through: f.Uint()}}
	kept, last := f.Count(), u.Sweep.After
	if u.Source == "" || len(u.Source) > longestSource || kept > mostKept {
		return nil, errBadUpdate
	}
	for range kept {
		last += f.Uint()
		u.Sweep.Keep = append(u.Sweep.Keep, last)
	}
	u.After = f.Uint()
	count, last := f.Count(), u.After
	if count > MaxCopies || !slices.IsSorted(u.Sweep.Keep) {
		return nil, errBadUpdate
	}
	messages := make([]message.Message, count)
	u.Copies = make([]Copy, count)
	for i := range u.Copies {
		last += f.Uint()
		c := Copy{Seq: last, Expires: f.Int(), Due: f.Int(), Waited: f.Int(), Message: &messages[i]}
		c.Message.Read(&f)
		if min(c.Expires, c.Due, c.Waited) < 0 || c.Message.QoS > 2 || c.Message.Priority() > 9 {
			return nil, errBadUpdate
		}
		u.Copies[i] = c
	}
	if f.Err() != nil {
		return nil, errBadUpdate
	}
	return u, nil
}
