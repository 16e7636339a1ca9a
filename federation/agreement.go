package federation

import (
	"context"
	_ "embed"
	"encoding/xml"
	"fmt"
	"strings"
	"text/template"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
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
	var document strings.Builder
	err := e.withCommitment(request.ID, func(c core.Commitment) error { return agreementForm.Execute(&document, e.describe(c)) })
	return wire.Agreement{Document: document.String()}, err
}
