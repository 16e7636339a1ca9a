package natsd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
)

// logger passes the server's log to slog. Its notices are chatter to a broker's operator,
// so they count as debug output.
type logger struct {
	log    *slog.Logger
	alarms *Alarms
	// hear, if set, is given each warning and error too.
	hear func(text string)

	mu    sync.Mutex
	fatal error
}

func (l *logger) Tracef(string, ...any)           {} // traces hold payloads
func (l *logger) Debugf(format string, v ...any)  { l.write(slog.LevelDebug, format, v) }
func (l *logger) Noticef(format string, v ...any) { l.write(slog.LevelDebug, format, v) }
func (l *logger) Warnf(format string, v ...any)   { l.write(slog.LevelWarn, format, v) }
func (l *logger) Errorf(format string, v ...any)  { l.write(slog.LevelError, format, v) }

// Fatalf keeps the reason for Start to return; the server has no other way to give it.
func (l *logger) Fatalf(format string, v ...any) {
	text := explainFatal(fmt.Sprintf(format, v...))
	l.log.Debug(text, "part", "nats")
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fatal == nil {
		l.fatal = errors.New(text)
	}
}

func explainFatal(text string) string {
	if m := portInUse.FindStringSubmatch(text); m != nil {
		return fmt.Sprintf("%s is already in use: stop what listens there, or listen on another port", m[1])
	}
	return Redact(text)
}

func (l *logger) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (l *logger) write(level slog.Level, format string, v []any) {
	text := strings.TrimSpace(fmt.Sprintf(format, v...))
	if level >= slog.LevelWarn {
		l.alarms.hear(text)
		if l.hear != nil {
			l.hear(text)
		}
	}
	if routine.MatchString(text) {
		level = slog.LevelDebug
	}
	if ctx := context.Background(); l.log.Enabled(ctx, level) {
		l.log.Log(ctx, level, Redact(text), "part", "nats")
	}
}

var (
	portInUse = regexp.MustCompile(`listen tcp (\S+): bind: (?:address already in use|Only one usage)`)
	// routine matches what the server warns of whenever a cluster or an outpost starts or stops. The broker reports a missing node itself.
	routine = regexp.MustCompile(`^(Metalayer blocking snapshot|Waiting for routing|JetStream has not established contact|Error trying to connect to route|` +
		"Maximum payloads over 8|The option .default_js_domain|Plaintext passwords detected)")
	urlLogin = regexp.MustCompile(`(://)[^\s,]*@`)
)

// Redact removes the user, password or token from every URL in text.
func Redact(text string) string { return urlLogin.ReplaceAllString(text, "${1}[redacted]@") }
