package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/spooltest"
)

var writeFixtures = flag.Bool("write-fixtures", false, "write the stored fixtures of this format version, as make fixtures does")

// A fixture is a folder with what [broker.stock] left in each spool, and a backup of it.
const (
	fixtureFolders = "testdata/format-"
	folderFixture  = "embedded"
	dumpFixture    = "dump.rdb"
	backupFixture  = "backup.sluice"
)

func TestStoredFixtures(t *testing.T) {
	t.Parallel()
	current := fmt.Sprint(fixtureFolders, spool.FormatVersion)
	if *writeFixtures {
		writeFixture(t, current)
	}
	if _, err := os.Stat(current); err != nil {
		t.Fatalf("%v: run make fixtures, and commit what it writes", err)
	}
	fixtures, err := filepath.Glob(fixtureFolders + "*")
	spooltest.Must(t, err)
	for _, fixture := range fixtures {
		// No release converts an earlier format yet, so it must be refused by name.
		version := "version " + fixture[len(fixtureFolders):]
		for _, kind := range []spoolKind{embeddedSpool, redisSpool} {
			t.Run(fmt.Sprint(version, "/", kind), func(t *testing.T) {
				t.Parallel()
				b := brokerOnFixture(t, kind, fixture)
				if fixture != current {
					cli{b: b}.expect(b.startFails(), version)
					return
				}
				b.start()
				b.expectStock()
			})
		}
		t.Run(version+"/backup", func(t *testing.T) {
			t.Parallel()
			b, file := startBroker(t, embeddedSpool), filepath.Join(fixture, backupFixture)
			if fixture != current {
				cli{b: b}.fails(2, version, "restore", file)
				return
			}
			cli{b: b}.ok("restore", file)
			b.expectStock()
		})
	}
}

func brokerOnFixture(t *testing.T, kind spoolKind, fixture string) *broker {
	b := newBroker(t, kind, "--durability", "relaxed")
	if kind == embeddedSpool {
		spooltest.Must(t, os.CopyFS(b.data, os.DirFS(filepath.Join(fixture, folderFixture))))
		return b
	}
	copyFile(t, filepath.Join(fixture, dumpFixture), b.dumpPath())
	b.redis.Restart("--appendonly", "no") // which makes it load the dump
	return b
}

func (b *broker) dumpPath() string {
	setting, err := b.redis.Do("CONFIG", "GET", "dir").StringSlice()
	spooltest.Must(b.t, err)
	return filepath.Join(setting[1], dumpFixture)
}

func writeFixture(t *testing.T, fixture string) {
	spooltest.Must(t, os.RemoveAll(fixture))
	b := startBroker(t, embeddedSpool)
	b.stock()
	b.stop()
	// A second run moves that from Pebble's log to its tables.
	b.start()
	b.stop()
	logs, err := filepath.Glob(filepath.Join(b.data, "*.log"))
	spooltest.Must(t, err)
	for _, log := range logs {
		const someZeros = 1 << 10 // of the megabyte that a log is padded with
		spooltest.Must(t, os.Truncate(log, int64(len(strings.TrimRight(fileText(t, log), "\x00"))+someZeros)))
	}
	spooltest.Must(t, os.CopyFS(filepath.Join(fixture, folderFixture), os.DirFS(b.data)))

	b = startBroker(t, redisSpool)
	b.stock()
	cli{b: b, env: rootEnv}.ok("backup", filepath.Join(fixture, backupFixture))
	b.stop()
	b.redis.Must("SAVE")
	copyFile(t, b.dumpPath(), filepath.Join(fixture, dumpFixture))
}

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	rewriteFile(t, to, fileText(t, from))
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	spooltest.Must(t, err)
	return string(content)
}
