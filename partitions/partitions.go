// Package partitions maps keys to partitions and shares partitions among
// consumers. It has no clock, lock or I/O: the same calls give the same result.
package partitions

import "github.com/cespare/xxhash/v2"

// Max is the most partitions that a queue may have.
const Max = 1000

// Of returns the key's partition, from 0 to count-1. Count must be positive.
func Of(key string, count int) int { return int(xxhash.Sum64String(key) % uint64(count)) }
