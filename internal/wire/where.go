package wire

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// MaxWhere is the longest where subject that becomes an interest. It leaves a longer one room to be told so.
const MaxWhere = 3000

// Where is the subject whose subscribers get the messages that match filter, in a form that every NATS client accepts.
// What follows the prefix means the same in an MQTT topic.
func Where(filter string) string {
	return WherePrefix + escape(filter, func(i int, c byte) bool {
		if c == '.' {
			return i > 0 && i < len(filter)-1 && filter[i-1] != '.' && filter[i+1] != '.'
		}
		return c > ' ' && c < 0x7f && !strings.ContainsRune("%>*/+#", rune(c))
	})
}

// IsWhere reports whether a subscription to subject declares an interest. One with a wildcard token never does.
func IsWhere(subject string) bool {
	return strings.HasPrefix(subject, WherePrefix) && !HasWildcard(subject)
}

// HasWildcard reports whether a subscription to subject gets the messages of other subjects.
func HasWildcard(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "*" || token == ">" {
			return true
		}
	}
	return false
}

// ParseWhere returns the filter that a where subject spells.
func ParseWhere(subject string) (string, error) {
	if len(subject) > MaxWhere {
		return "", fmt.Errorf("the subject has %d bytes, over the limit of %d; declare a long filter through %s",
			len(subject), MaxWhere, DeclareSubject)
	}
	rest := strings.TrimPrefix(subject, WherePrefix)
	var filter strings.Builder
	for {
		plain, escaped, found := strings.Cut(rest, "%")
		filter.WriteString(plain)
		if !found {
			return filter.String(), nil
		}
		decoded, err := hex.DecodeString(escaped[:min(2, len(escaped))])
		if err != nil || len(decoded) != 1 {
			return "", fmt.Errorf("column %d: %% must be followed by two hex digits; write %%25 for the sign itself, "+
				"or let `coppice subject FILTER` spell the subject", len(subject)-len(WherePrefix)-len(escaped))
		}
		filter.Write(decoded)
		rest = escaped[2:]
	}
}

// ParseTopic is ParseWhere for the subject that the server has made of an MQTT topic. It spells a topic's dot as two
// slashes, which can be undone, and turns its / into a dot, its + into * and its # into >, which cannot.
func ParseTopic(subject string) (string, error) {
	rest := strings.TrimPrefix(subject, WherePrefix)
	var quote byte
	for i := range len(rest) {
		switch c := rest[i]; {
		case c == '.':
			return "", errors.New("MQTT takes a / for a level of the topic; write %2F for the sign itself, and a dot between the parts of a field")
		case c == '*':
			return "", errors.New("MQTT takes a + for a wildcard, and cannot tell it from *; write %2B or %2A")
		case c == '>' && (quote != 0 || i == 0 || strings.ContainsRune("(,!&|=<>", rune(rest[i-1]))):
			return "", errors.New("MQTT takes a # for a wildcard, and cannot tell it from >; write %23 or %3E")
		case c == quote && rest[i-1] != '\\':
			quote = 0
		case quote == 0 && (c == '"' || c == '\'' || c == '`'):
			quote = c
		}
	}
	return ParseWhere(strings.ReplaceAll(subject, "//", "."))
}

// CheckNoTopic refuses a where subject that looks like an MQTT topic with a dot. It is for a subscriber of another server,
// which does not say what protocol that speaks.
func CheckNoTopic(subject string) error {
	if strings.Contains(strings.ReplaceAll(subject, "://", ""), "//") {
		return errors.New("through another server, // may be the dot of an MQTT topic; write %2E for a dot, and %2F for a slash")
	}
	return nil
}

// escape percent-encodes each byte of text that keep turns down.
func escape(text string, keep func(i int, c byte) bool) string {
	var out strings.Builder
	for i := range len(text) {
		if c := text[i]; keep(i, c) {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return out.String()
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
