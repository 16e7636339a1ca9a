package federation

import (
	"context"
	_ "embed"
	"encoding/xml"
	"fmt"
	"strings"
	"text/template"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

//go:embed agreement.xml
var agreementText string

// Every value goes through x, so that a filter or a name stays text.
var agreementForm = template.Must(template.New("agreement").Funcs(template.FuncMap{
	"x": func(value any) (string, error) {
		var escaped strings.Builder
		err := xml.EscapeText(&escaped, fmt.Append(nil, value))
		return escaped.String(), err
	},
	"time":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"seconds": func(d wire.Duration) float64 { return time.Duration(d).Seconds() },
}).Parse(agreementText))

// agreement writes a commitment as a WS-Agreement document.
func (e *engine) agreement(_ context.Context, request wire.Named) (wire.Agreement, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.site.Commitments() {
		if c.ID == request.ID {
			var document strings.Builder
			err := agreementForm.Execute(&document, e.describe(c))
			return wire.Agreement{Document: document.String()}, err
		}
	}
	return wire.Agreement{}, wire.Errorf(wire.CodeNotFound, "there is no commitment %q; coppice status lists them", request.ID)
}
