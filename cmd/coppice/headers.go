package main

import (
	"strings"

	"github.com/nats-io/nats.go"
)

// parseHeaderFlags reads the values of -H. It returns nil if there are none.
func parseHeaderFlags(flags []string) (nats.Header, error) {
	if len(flags) == 0 {
		return nil, nil
	}
	header := nats.Header{}
	for _, flag := range flags {
		name, value, found := strings.Cut(flag, ":")
		name = strings.TrimSpace(name)
		switch {
		case !found || name == "":
			return nil, usagef("-H %q should be NAME:VALUE, as in -H X-Type:order", flag)
		case strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/;<=>?@[\]{}`, r) }):
			return nil, usagef("-H %q: a header's name may hold only ASCII letters, digits and signs such as - and _", flag)
		case strings.ContainsAny(value, "\r\n"):
			return nil, usagef("-H %q: a header's value cannot hold a line break", flag)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return header, nil
}
