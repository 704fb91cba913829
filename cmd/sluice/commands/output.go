package commands

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// output prints results on stdout and remarks on stderr. A failed write shows at the next flush.
type output struct {
	out    *bufio.Writer
	errOut io.Writer
	json   bool
}

func newOutput(command *cobra.Command) *output {
	return &output{
		out: bufio.NewWriterSize(command.OutOrStdout(), 64<<10), errOut: command.ErrOrStderr(),
		json: command.Flag("json").Value.String() == "true",
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (o *output) flush() error { return o.out.Flush() }

func (o *output) say(format string, args ...any) {
	fmt.Fprintln(o.out, escape(fmt.Sprintf(format, args...)))
}

func (o *output) remark(format string, args ...any) {
	_ = o.flush() // it only keeps the two streams in order; the error stays for the last flush
	fmt.Fprintln(o.errOut, escape(fmt.Sprintf(format, args...)))
}

// show prints a call's answer: as JSON if that was asked for, else by plain.
func (o *output) show(answer any, err error, plain func()) error {
	switch {
	case err != nil:
		return err
	case o.json:
		return o.printJSON(answer, jsontext.WithIndent("  "))
	}
	plain()
	return nil
}

func (o *output) printJSON(value any, options ...json.Options) error {
	text, err := json.Marshal(value, options...)
	if err != nil {
		return err
	}
	// JSON leaves some control characters bare. They can only be inside strings, where an escape means the same.
	_, err = fmt.Fprintln(o.out, replaceControls(string(text), "\n", func(char string) string {
		r, _ := utf8.DecodeRuneInString(char)
		return fmt.Sprintf(`\u%04x`, r)
	}))
	return err
}

// table prints aligned columns. An empty cell shows as a dash.
func (o *output) table(rows [][]string) {
	w := tabwriter.NewWriter(o.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = escape(cell); cell == "" {
				row[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // out keeps the error
}

// list prints a row for each item under a header, or else a remark.
func list[T any](o *output, items []T, none, header string, row func(T) []any) {
	if len(items) == 0 {
		o.remark("%s", none)
		return
	}
	rows := [][]string{strings.Split(header, ",")}
	for _, item := range items {
		var cells []string
		for _, value := range row(item) {
			cells = append(cells, cell(value))
		}
		rows = append(rows, cells)
	}
	o.table(rows)
}

func cell(value any) string {
	switch v := value.(type) {
	case []string:
		return strings.Join(v, ", ")
	case time.Time:
		if v.IsZero() {
			return ""
		}
		return v.Local().Format(time.DateTime)
	case bool:
		if v {
			return "yes"
		}
		return "no"
	}
	return fmt.Sprint(value)
}

// age shows seconds no more exactly than a reader needs.
func age(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d == 0:
		return ""
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func shorten(text string, runes int) string {
	for i := range text {
		if runes--; runes < 0 {
			return text[:i] + "..."
		}
	}
	return text
}

// escape makes text safe for one line of a terminal.
func escape(text string) string { return replaceControls(text, "", goEscape) }

// escapeLines is [escape], but keeps line breaks and tabs.
func escapeLines(text string) string { return replaceControls(text, "\n\t", goEscape) }

func goEscape(char string) string { return strings.Trim(strconv.QuoteToASCII(char), `"`) }

// replaceControls replaces invalid UTF-8, and what can move the cursor or reorder text.
func replaceControls(text, spared string, replacement func(char string) string) string {
	var safe strings.Builder
	done := 0
	for i, r := range text {
		if r >= ' ' && r <= '~' {
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		invalid := r == utf8.RuneError && size == 1
		if invalid || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) && !strings.ContainsRune(spared, r) {
			safe.WriteString(text[done:i])
			safe.WriteString(replacement(text[i : i+size]))
			done = i + size
		}
	}
	if done == 0 {
		return text
	}
	return safe.String() + text[done:]
}
