package units

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

// check reads JSON values, and expects an error that quotes each of the bad ones.
func check[T ~int64](t *testing.T, good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		var got, again T
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s: got %d, %v; want %d", text, got, err, want)
		}
		written, _ := json.Marshal(want)
		if err := json.Unmarshal(written, &again); err != nil || again != want {
			t.Errorf("%s reads back as %d, %v", written, again, err)
		}
	}
	for _, text := range bad {
		var got T
		if err := json.Unmarshal([]byte(text), &got); err == nil || !strings.Contains(err.Error(), strings.Trim(text, `"`)) {
			t.Errorf("%s: got %d, %v", text, got, err)
		}
	}
}

func TestSize(t *testing.T) {
	check(t, map[string]Size{
		`0`: 0, `null`: 0, `"None"`: 0, `1500`: 1500, `"1500"`: 1500, `"500MB"`: 500e6, `"1GiB"`: 1 << 30, `" 1.5 kb "`: 1500,
	}, `-1`, `"1,5GB"`, `"12 parsecs"`, `"9EiB"`, `true`)
}

func TestDuration(t *testing.T) {
	const second = Duration(time.Second)
	check(t, map[string]Duration{
		`0`: 0, `null`: 0, `"none"`: 0, `30`: 30 * second, `0.25`: second / 4, `1e3`: 1000 * second, `"30"`: 30 * second,
		`"7d"`: 7 * 86400 * second, `"1H 30m"`: 5400 * second, `"250ms"`: second / 4, `"1500us"`: 1_500_000,
	}, `-1`, `"-5s"`, `"soon"`, `"NaN"`, `"inf"`, `"20000d"`, `1e30`, `[]`)
}

func TestShare(t *testing.T) {
	check(t, map[string]Share{`80`: 8000, `"80%"`: 8000, `" 12.5 %"`: 1250, `"0.8%"`: 80, `0`: 0, `100`: 10000},
		`0.8`, `101`, `-1`, `"NaN"`, `"most"`)
	for c, want := range map[[2]int64]Share{{4, 5}: 8000, {1, 3}: 3333, {0, 0}: 0, {1 << 61, 1 << 62}: 5000} {
		if got := ShareOf(c[0], c[1]); got != want {
			t.Errorf("%d of %d: got %d, want %d", c[0], c[1], got, want)
		}
	}
}

func TestText(t *testing.T) {
	for value, want := range map[fmt.Stringer]string{
		Size(512): "512 B", Size(1e9): "1.0 GB", Size(32 << 20): "32 MiB", Share(1250): "12.5%",
		Duration(0): "0s", Duration(48 * time.Hour): "2d", Duration(90 * time.Minute): "90m", Duration(1500 * time.Millisecond): "1.5s",
	} {
		if got := value.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
