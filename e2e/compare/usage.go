package main

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// What is read here comes from Linux's /proc, and is 0 elsewhere.

// usage is the processor time of Sluice's nodes, of which there are at most three, and of its Redis.
type usage struct {
	nodes [3]time.Duration
	redis time.Duration
}

func (b *broker) usage() (u usage) {
	for i, n := range b.nodes {
		u.nodes[i] = n.processorTime()
	}
	if b.redis != nil {
		u.redis = b.redis.processorTime()
	}
	return u
}

func (u usage) since(before usage) usage {
	for i := range u.nodes {
		u.nodes[i] = max(u.nodes[i]-before.nodes[i], 0)
	}
	u.redis -= before.redis
	return u
}

func (u usage) total() time.Duration { return u.nodes[0] + u.nodes[1] + u.nodes[2] + u.redis }

// processorTime includes that of children that have ended, such as Redis's rewrites.
func (p *process) processorTime() (sum time.Duration) {
	const tick, firstTime, times = 10 * time.Millisecond, 11, 4
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(p.id) + "/stat")
	fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))
	for i := firstTime; i < min(firstTime+times, len(fields)); i++ {
		ticks, _ := strconv.Atoi(fields[i])
		sum += time.Duration(ticks) * tick
	}
	return sum
}

// memory is a line of the status of the broker without its Redis, in bytes: VmRSS for now, or VmHWM for the most.
func (b *broker) memory(line string) int64 {
	return memoryOfTree(strconv.Itoa(b.processes[len(b.processes)-1].id), line)
}

func memoryOfTree(id, line string) (bytes int64) {
	status, _ := os.ReadFile("/proc/" + id + "/status")
	if _, rest, found := strings.Cut(string(status), line+":"); found {
		kibibytes, _ := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
		bytes = kibibytes << 10
	}
	children, _ := os.ReadFile("/proc/" + id + "/task/" + id + "/children")
	for child := range strings.FieldsSeq(string(children)) {
		bytes += memoryOfTree(child, line)
	}
	return bytes
}
