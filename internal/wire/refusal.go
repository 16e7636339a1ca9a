package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
)

// Answer makes the reply that carries result, or that reports err. A result that is Raw goes as it is.
func Answer(reply string, result any, err error, maxPayload int64) *nats.Msg {
	data, isRaw := result.(Raw)
	if err == nil && !isRaw {
		data, err = Encode(result)
	}
	if err == nil && int64(len(data)) > maxPayload {
		err = Errorf(CodeLimit, "the answer has %d bytes, more than a message can hold; ask for less", len(data))
	}
	if err != nil {
		return Refuse(reply, err)
	}
	return &nats.Msg{Subject: reply, Data: data}
}

// Raw is a reply that is sent as it is, and not as JSON.
type Raw []byte

// Refuse makes the answer that reports err.
func Refuse(reply string, err error) *nats.Msg {
	refusal := Refusal(err)
	body, _ := Encode(Failure{Error: refusal}) // plain strings and numbers always encode
	return &nats.Msg{Subject: reply, Data: body, Header: nats.Header{
		HeaderServiceError: {HeaderValue(refusal.Description)}, HeaderServiceErrorCode: {strconv.Itoa(refusal.Code)},
	}}
}

// Refusal gives err the code that its cause calls for.
func Refusal(err error) *Error {
	const longest = 8192
	refusal := &Error{Code: CodeInternal, Description: err.Error()}
	if len(refusal.Description) > longest {
		refusal.Description = refusal.Description[:longest] + "..."
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		refusal.Code, refusal.Column = coded.Code, coded.Column
	} else if bad, ok := errors.AsType[*filter.Error](err); ok {
		refusal.Code, refusal.Column = CodeBadRequest, bad.Column
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		refusal.Code = CodeUnavailable
	}
	return refusal
}

// Encode spells a reply. It leaves <, > and & as they are, so that filters stay readable.
func Encode(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
