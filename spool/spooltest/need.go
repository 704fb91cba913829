package spooltest

import (
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of a program that a test runs. Without the program
// the test is skipped, or fails if SLUICE_TEST_NO_SKIP is 1.
func Need(t testing.TB, program string) (path string) {
	t.Helper()
	path, err := exec.LookPath(program)
	if err == nil {
		return path
	}
	if os.Getenv("SLUICE_TEST_NO_SKIP") == "1" {
		t.Fatalf("%s is not installed, and SLUICE_TEST_NO_SKIP forbids skipping", program)
	}
	t.Skipf("%s is not installed", program)
	return ""
}
