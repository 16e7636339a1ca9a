package hierarchy

import (
	"slices"
	"strings"
)

// Dotted spells a path as NATS reads it from an MQTT topic, where a slash always ends a token.
func Dotted(path string) string { return strings.ReplaceAll(path, "/", ".") }

// IsDotted reports whether a path has a piece of a token where a token should be.
func IsDotted(path string) bool {
	return path != "" && slices.ContainsFunc(strings.Split(path, "."), isPiece)
}

func isPiece(text string) bool { return text != anyWord && !strings.Contains(text, "=") }

// Respell undoes Dotted. A piece between two tokens may end the one's value or begin the other's field: it goes by the
// tree, and beyond that it is taken for a field.
func (t *Tree) Respell(path string) string {
	if !IsDotted(path) {
		return path
	}
	var tokens []string
	for n := t.root; n != nil && path != ""; {
		child := -1
		for i, token := range n.tokens {
			if strings.HasPrefix(path+".", Dotted(token)+".") && (child < 0 || len(token) > len(n.tokens[child])) {
				child = i
			}
		}
		if child < 0 {
			break
		}
		tokens, path, n = append(tokens, n.tokens[child]), path[min(len(n.tokens[child])+1, len(path)):], n.children[child]
	}
	var pieces []string
	for text := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		if pieces = append(pieces, text); !isPiece(text) {
			tokens, pieces = append(tokens, strings.Join(pieces, "/")), nil
		}
	}
	if last := len(tokens) - 1; last >= 0 {
		tokens[last], pieces = strings.Join(append(tokens[last:], pieces...), "/"), nil
	}
	return strings.Join(append(tokens, pieces...), ".")
}
