package userfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/sluice/sluice/gateway/access"
)

// columns sets a user's field from a cell that is not empty.
var columns = map[string]func(u *access.Spec, cell string) error{
	"name":          func(u *access.Spec, cell string) error { u.Name = strings.TrimSpace(cell); return nil },
	"password":      func(u *access.Spec, cell string) error { u.Password = cell; return nil },
	"password_hash": func(u *access.Spec, cell string) error { u.PasswordHash = strings.TrimSpace(cell); return nil },
	"no_password":   func(u *access.Spec, cell string) (err error) { u.NoPassword, err = parseYes(cell); return err },
	"admin":         func(u *access.Spec, cell string) (err error) { u.Admin, err = parseYes(cell); return err },
	"metrics":       func(u *access.Spec, cell string) (err error) { u.Metrics, err = parseYes(cell); return err },
	"tenant":        func(u *access.Spec, cell string) error { u.Tenant = strings.TrimSpace(cell); return nil },
	"publish":       func(u *access.Spec, cell string) error { u.Publish = splitList(cell); return nil },
	"subscribe":     func(u *access.Spec, cell string) error { u.Subscribe = splitList(cell); return nil },
	"create_queues": func(u *access.Spec, cell string) error { u.CreateQueues = splitList(cell); return nil },
	"enabled":       func(_ *access.Spec, cell string) error { return checkEnabled(cell, true) },
	"disabled":      func(_ *access.Spec, cell string) error { return checkEnabled(cell, false) },
	"publish_rate": func(u *access.Spec, cell string) (err error) {
		if u.PublishRate, err = strconv.Atoi(strings.TrimSpace(cell)); err != nil {
			return errors.New("it is not a plain whole number")
		}
		return nil
	},
}

var aliases = map[string]string{
	"user": "name", "username": "name", "user_name": "name", "user_id": "name", "login": "name",
	"pass": "password", "passwd": "password", "hash": "password_hash", "is_admin": "admin", "is_superuser": "admin",
	"active": "enabled", "is_active": "enabled",
}

// columnOf returns the key of columns that a heading means, or the heading in that style.
func columnOf(heading string) string {
	words := strings.FieldsFunc(strings.ToLower(heading), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	key := strings.Join(words, "_")
	if known := aliases[key]; known != "" {
		return known
	}
	return key
}

func parseYes(cell string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(cell)) {
	case "true", "yes", "y", "1", "x":
		return true, nil
	case "false", "no", "n", "0", "-":
		return false, nil
	}
	return false, errors.New("it is neither yes nor no")
}

// checkEnabled keeps an import from letting in a user who was shut out.
func checkEnabled(cell string, enabled bool) error {
	value, err := parseYes(cell)
	if err == nil && value != enabled {
		return errors.New("a user cannot be disabled, so this one could log in; remove its row")
	}
	return err
}

func splitList(cell string) (items []string) {
	for item := range strings.FieldsFuncSeq(cell, func(r rune) bool { return strings.ContainsRune(",;|\n", r) }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

const delimiters = ",;\t|"

func newReader(text string, delimiter rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	return r
}

// findHeader looks past a title for the line that has a column of names and
// the most columns that are known. Without one, skipped is 0 and header nil.
func findHeader(lines []string) (header []string, delimiter rune, skipped int) {
	const longestTitle = 20
	most := 0
	for i, line := range lines[:min(len(lines), longestTitle)] {
		for _, candidate := range delimiters {
			cells, _ := newReader(line, candidate).Read() // what is not CSV is no header
			known := map[string]bool{}
			for _, cell := range cells {
				if key := columnOf(cell); columns[key] != nil {
					known[key] = true
				}
			}
			if known["name"] && len(known) > most {
				header, delimiter, skipped, most = cells, candidate, i+1, len(known)
			}
		}
	}
	return header, delimiter, skipped
}

func countKnown(header []string) (count int) {
	for _, heading := range header {
		if columns[columnOf(heading)] != nil {
			count++
		}
	}
	return count
}

// findDelimiter picks the one that gives the first row so many cells.
func findDelimiter(text string, cells int) rune {
	for _, candidate := range delimiters {
		r := newReader(text, candidate)
		r.Comment = '#'
		if row, _ := r.Read(); len(row) == cells {
			return candidate
		}
	}
	return ','
}

func (f *File) readCSV(text string) error {
	lines := strings.Split(text, "\n")
	header, delimiter, skipped := findHeader(lines)
	switch {
	case len(f.options.Columns) > 0:
		if countKnown(header) >= min(2, len(f.options.Columns)) { // one alone may be a user called "user"
			return fmt.Errorf("line %d: this is a header, so leave out --columns", skipped)
		}
		header, delimiter, skipped = f.options.Columns, findDelimiter(text, len(f.options.Columns)), 0
	case header == nil && strings.TrimSpace(text) == "":
		return nil
	case header == nil:
		return errors.New("line 1: expected a header such as name,password; without one give --columns name,password, or --mosquitto for lines of name:password")
	}
	keys, err := f.readHeader(header)
	if err != nil {
		return fmt.Errorf("line %d: %w", max(skipped, 1), err)
	}
	clear(lines[:skipped])
	r := newReader(strings.Join(lines, "\n"), delimiter)
	if len(keys) > 0 && keys[0] == "name" { // No name has a #, but a password or a note may start with one.
		r.Comment = '#'
	}
	for {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w; put such a cell in quotes, and double the quotes in it", broken.StartLine, broken.Err)
		}
		for i := range row {
			if line, column := r.FieldPos(i); !strings.HasPrefix(lines[line-1][column-1:], `"`) { // only quotes keep spaces
				row[i] = strings.TrimSpace(row[i])
			}
		}
		line, _ := r.FieldPos(0)
		if comment := len(row) == 1 && strings.HasPrefix(row[0], "#"); !comment && !repeats(row, header) {
			f.readRow(line, keys, row)
		}
	}
}

// readHeader refuses a heading that is nearly a known one, since a typo must not drop a right or a restriction.
func (f *File) readHeader(header []string) (keys []string, _ error) {
	for _, heading := range header {
		key := columnOf(heading)
		if columns[key] != nil && slices.Contains(keys, key) {
			return nil, fmt.Errorf("two columns mean %s; rename one", key)
		}
		if keys = append(keys, key); columns[key] != nil || key == "" {
			continue
		}
		for _, known := range slices.Sorted(maps.Keys(columns)) {
			if levenshtein.ComputeDistance(key, known) <= len(known)/5+len(known)/6 {
				return nil, fmt.Errorf("unknown column %.64q; the nearest valid one is %q", heading, known)
			}
		}
		f.Ignored = append(f.Ignored, strings.TrimSpace(heading))
	}
	for len(keys) > 0 && keys[len(keys)-1] == "" {
		keys = keys[:len(keys)-1]
	}
	return keys, nil
}

// repeats reports whether a row is empty, or the header again.
func repeats(row, header []string) bool {
	for i, cell := range row {
		if cell = strings.TrimSpace(cell); cell != "" && (i >= len(header) || !strings.EqualFold(cell, strings.TrimSpace(header[i]))) {
			return false
		}
	}
	return true
}

func (f *File) readRow(line int, keys, row []string) {
	if extra := row[min(len(row), len(keys)):]; strings.TrimSpace(strings.Join(extra, "")) != "" {
		f.fault(line, errors.New("it has more cells than the header; put a cell that holds the separator in quotes"))
		return
	}
	var user access.Spec
	for i, cell := range row[:min(len(row), len(keys))] {
		if set := columns[keys[i]]; set != nil && strings.TrimSpace(cell) != "" {
			if err := set(&user, cell); err != nil {
				f.fault(line, fmt.Errorf("%s: %w", keys[i], err))
				return
			}
		}
	}
	f.add(line, user)
}
