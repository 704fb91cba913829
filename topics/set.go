package topics

// Set is a list of inclusions and exclusions. An exclusion wins wherever it stands.
type Set []Filter

// ParseSet reads each text with [Parse].
func ParseSet(texts []string) (Set, error) {
	set := make(Set, len(texts))
	for i, text := range texts {
		f, err := Parse(text)
		if err != nil {
			return nil, err
		}
		set[i] = f
	}
	return set, nil
}

// Match reports whether some inclusion matches topic and no exclusion does.
func (s Set) Match(topic string) bool { return s.Admits(Filter{pattern: topic}) }

// Covers reports whether some inclusion covers f and no exclusion overlaps it,
// so that the set matches every topic that f does.
func (s Set) Covers(f Filter) bool { return s.allows(f, true) }

// Admits reports whether some inclusion covers f and no exclusion covers all
// of it. The caller must still check each topic with [Set.Match].
func (s Set) Admits(f Filter) bool { return s.allows(f, false) }

func (s Set) allows(f Filter, whole bool) bool {
	included := false
	for _, own := range s {
		if !own.excludes {
			included = included || own.Covers(f)
		} else if own.Covers(f) || whole && own.Overlaps(f) {
			return false
		}
	}
	return included
}
