package wire

import (
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// ExplainSubject takes an ExplainRequest and answers with an Explanation.
const ExplainSubject = APIPrefix + "explain"

// ExplainRequest asks about a filter and, if Payload, Base64 or Headers is given, about one message.
type ExplainRequest struct {
	Space   Space   `json:"space,omitempty"`
	Filter  string  `json:"filter"`
	Payload *string `json:"payload,omitempty"`
	// Base64 is the payload instead, if that is not text.
	Base64  []byte              `json:"base64,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
}

// Explained returns the message that r asks about, as if it had just been published to the inbox.
func Explained(r ExplainRequest) (m filter.Message, given bool) {
	m = filter.Message{Subject: Inbox, Header: filter.NewHeader(r.Headers), Time: time.Now()}
	if m.Payload = r.Base64; r.Payload != nil {
		m.Payload = []byte(*r.Payload)
	}
	return m, r.Payload != nil || len(r.Base64) > 0 || len(r.Headers) > 0
}

// Explanation says what a filter means for the broker, and for a message.
type Explanation struct {
	// Filter is the filter as the broker reads it.
	Filter string `json:"filter"`
	// Matches, Terms and Channel are there if a message was given. Channel is the one on which it would be placed.
	Matches *bool  `json:"matches,omitempty"`
	Terms   *Term  `json:"terms,omitempty"`
	Channel string `json:"channel,omitempty"`
	// Served says how an interest with this filter would be served now, and Cover gives the subjects, if it has a cover.
	Served string   `json:"served,omitempty"`
	Cover  []string `json:"cover,omitempty"`
	// Sample is what the filter makes of the latest sample of traffic.
	Sample   *Verdicts `json:"sample,omitempty"`
	Warnings []string  `json:"warnings"`
}

// Term is the value of one condition: "true", "false" or "unknown".
type Term struct {
	Term   string `json:"term"`
	Result string `json:"result"`
	Why    string `json:"why,omitempty"`
	Terms  []Term `json:"terms,omitempty"`
}

// Verdicts counts messages by a filter's value for them.
type Verdicts struct {
	True    int `json:"true"`
	False   int `json:"false"`
	Unknown int `json:"unknown"`
}

// Clip cuts a text of more than most bytes short, and ends it with "...".
func Clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
