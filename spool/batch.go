package spool

// Verb is what an [Op] does.
type Verb uint8

// The verbs. Removing what is not there is no error.
const (
	// Append adds the block Value to a log. ID is above every id the log has
	// held since it was last dropped.
	Append Verb = iota + 1
	// Erase removes the block ID from a log.
	Erase
	// Insert adds Key, which is not empty, to an index.
	Insert
	// Remove takes Key out of an index.
	Remove
	// Put sets Key to Value, which is not empty, in a table.
	Put
	// Delete takes Key out of a table.
	Delete
	// Drop removes a whole collection of any kind, quickly whatever its size.
	Drop
)

// Op is one write to the collection whose [Name.Key] is In.
type Op struct {
	Verb  Verb
	In    string
	ID    uint64
	Key   string
	Value []byte
}

// Batch is one commit to one shard. The operations on each collection apply
// in their order here.
type Batch struct {
	Shard Shard
	// Token is the lease's.
	Token string
	// Number is one more than that of the shard's previous commit.
	Number uint64
	Ops    []Op
}
