package console

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

const (
	// maxRequest bounds every body but an upload's.
	maxRequest = 4 << 20
	// requestTimeout bounds one request to the API.
	requestTimeout = time.Minute
)

// bodies holds an empty request and an empty reply. The script's types are checked against them.
type bodies struct{ request, reply any }

// relayed lists the requests that the page may make.
var relayed = map[string]bodies{
	wire.StatusSubject:         {wire.StatusRequest{}, client.Status{}},
	wire.TreeSubject:           {client.TreeRequest{}, client.Tree{}},
	wire.HistorySubject:        {wire.SpaceRequest{}, wire.History{}},
	wire.FieldsSubject:         {wire.FieldsRequest{}, wire.Catalogue{}},
	wire.PinSubject:            {wire.PinRequest{}, client.Pinned{}},
	wire.UnpinSubject:          {wire.PinRequest{}, client.Pinned{}},
	wire.ExplainSubject:        {wire.ExplainRequest{}, wire.Explanation{}},
	wire.DurableRedriveSubject: {client.DurableName{}, wire.Counted{}},
	wire.ViewListSubject:       {wire.ViewQuery{}, client.ViewList{}},
	wire.ObjectList:            {client.ObjectQuery{}, operator.ObjectPage{}},
	wire.ObjectClassify:        {wire.Empty{}, operator.ObjectClasses{}},
	wire.ObjectFetch:           {client.ObjectName{}, client.ObjectInfo{}},
	wire.ObjectReport:          {wire.Empty{}, operator.ObjectStatus{}},
	wire.MarketStatsSubject:    {wire.Empty{}, client.MarketStats{}},
	wire.MarketTasksSubject:    {client.MarketList{}, []client.MarketTask{}},
	wire.MarketDealsSubject:    {client.MarketList{}, []client.MarketDeal{}},
	wire.MarketBalanceSubject:  {client.MarketList{}, []client.MarketAccount{}},
}

// relay passes a request to the API, and the reply back.
func (c *console) relay(w http.ResponseWriter, r *http.Request, user login) error {
	subject := r.PathValue("subject")
	if _, listed := relayed[subject]; !listed {
		return wire.Errorf(wire.CodeNotFound, "the console does not relay %.100q; send it over NATS", subject)
	}
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	reply, err := c.as(user)(r.Context(), subject, body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(reply) // fails only if the browser has gone
	return nil
}

// as returns the API as the user sees it.
func (c *console) as(user login) remote.Exchange {
	return func(ctx context.Context, subject string, body []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return c.node.AskOnBehalf(ctx, user.User, subject, body)
	}
}

// call makes a JSON request as the user. reply may be nil.
func (c *console) call(ctx context.Context, user login, subject string, request, reply any) error {
	body, err := json.Marshal(request)
	if err == nil {
		body, err = c.as(user)(ctx, subject, body)
	}
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(body, reply)
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "read the request, which may have up to %d bytes: %v", maxRequest, err)
	}
	return body, nil
}

// A Wish is a filter in a space or over a view, as typed into the page.
type Wish struct {
	Filter string     `json:"filter"`
	Space  wire.Space `json:"space,omitempty"`
	View   string     `json:"view,omitempty"`
	// Everywhere asks for other sites' messages too.
	Everywhere bool `json:"everywhere,omitempty"`
}

// readJSON reads the body of one of the console's own requests.
func readJSON[Request any](w http.ResponseWriter, r *http.Request) (request Request, err error) {
	body, err := readBody(w, r)
	if err != nil {
		return request, err
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return request, wire.Errorf(wire.CodeBadRequest, "the body is not a JSON request for %.100s: %v", r.URL.Path, err)
	}
	return request, nil
}

func readWish(w http.ResponseWriter, r *http.Request) (Wish, error) {
	wish, err := readJSON[Wish](w, r)
	if err != nil {
		return wish, err
	}
	if wish.Space, err = wire.ParseSpace(string(wish.Space)); err != nil {
		return wish, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	return wish, nil
}
