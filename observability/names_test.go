package observability

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// exposedNames returns the name of every series and label that a scrape can have.
func exposedNames(t *testing.T) map[string]bool {
	scrape, err := new(Telemetry).Scrape(func(observe func(Point)) error {
		for metric, d := range definitions {
			observe(Point{Metric: Metric(metric), Queue: "q", Label: string(d.label)})
		}
		return nil
	}, true)
	var text strings.Builder
	if err != nil || scrape.Write(&text) != nil {
		t.Fatal("the scrape failed: ", err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	names := map[string]bool{}
	for name, family := range families {
		names[name], names[name+"_bucket"] = true, family.Metric[0].Histogram != nil
		for _, label := range family.Metric[0].Label {
			names[label.GetName()] = true
		}
	}
	return names
}

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	exposed := exposedNames(t)
	named := regexp.MustCompile(`\b(sluice|messaging|network|process|go)_[a-z][a-z_]+\b`)
	paths, err := filepath.Glob("../deployments/monitoring/*")
	if err != nil || len(paths) == 0 {
		t.Fatal("no dashboard or rules were found: ", err)
	}
	for _, path := range append(paths, "../docs/observability.md", "../docs/operations.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range named.FindAllString(string(text), -1) {
			if elsewhere := runtime.GOOS != "linux" && strings.HasPrefix(name, "process_"); !exposed[name] && !elsewhere {
				t.Errorf("%s names %s, which /metrics does not have", path, name)
			}
		}
	}
}
