package odn

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
)

// readTimeout bounds one of the requests that a download makes.
const readTimeout = time.Minute

func (s *service) serveHTTP() { s.node.HTTP.HandleFunc("GET /objects/{name...}", s.download) }

// download serves an object, one file of a folder, or a whole folder as a tar archive.
func (s *service) download(w http.ResponseWriter, r *http.Request) {
	// An object shares its origin with the console, so a browser must neither show it nor run it.
	header := w.Header()
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "private, no-cache")

	o, err := s.openFor(r)
	if err != nil {
		refusal := wire.Refusal(err)
		if refusal.Code == http.StatusUnauthorized {
			header.Set("WWW-Authenticate", `Basic realm="Coppice", charset="UTF-8"`)
		}
		http.Error(w, refusal.Description, refusal.Code)
		return
	}
	defer o.Close()

	filename := path.Base(cmp.Or(o.File, o.Info.Name))
	if o.Listing.Folder {
		filename += ".tar"
	}
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": filename}))
	header.Set("Coppice-Version", strconv.FormatUint(o.Info.Version, 10))
	if !o.Listing.Folder {
		// There is no Last-Modified, since a later version may bear an earlier time.
		header.Set("ETag", strconv.Quote(o.Info.Hash))
		http.ServeContent(w, r, "", time.Time{}, o)
		return
	}
	// Entries with no time of their own bear the version's, so the same listing does not always give the same bytes.
	tag := o.Info.Hash
	if slices.ContainsFunc(o.Listing.Files, func(f object.File) bool { return f.Modified.IsZero() }) {
		tag += "-" + strconv.FormatInt(o.Info.Time.Unix(), 10)
	}
	header.Set("ETag", strconv.Quote(tag))
	if code := checkPreconditions(r, header.Get("ETag")); code != http.StatusOK {
		w.WriteHeader(code)
	} else if r.Method != http.MethodHead && object.WriteTar(w, o.Listing, o, o.Info.Time.Truncate(time.Second)) != nil {
		panic(http.ErrAbortHandler) // breaks the connection, so that part of an archive cannot pass for all of it
	}
}

// checkPreconditions has package http apply If-Match and If-None-Match, which it offers only for content that can seek.
func checkPreconditions(r *http.Request, tag string) int {
	r = r.Clone(r.Context())
	r.Header.Del("Range")
	verdict := &statusOnly{header: http.Header{"Etag": {tag}}}
	http.ServeContent(verdict, r, "", time.Time{}, strings.NewReader(""))
	return verdict.code
}

// statusOnly is a response of which only the status is wanted.
type statusOnly struct {
	header http.Header
	code   int
}

func (s *statusOnly) Header() http.Header         { return s.header }
func (s *statusOnly) Write(p []byte) (int, error) { return len(p), nil }
func (s *statusOnly) WriteHeader(code int)        { s.code = code }

func (s *service) openFor(r *http.Request) (*remote.Object[client.ObjectInfo], error) {
	caller, err := s.node.Policy().Login(r)
	if err != nil {
		return nil, err
	}
	if !caller.Is(access.Subscriber) {
		return nil, wire.Errorf(wire.CodeForbidden, "reading objects needs the role subscriber, which user %q lacks", caller.User)
	}
	query := r.URL.Query()
	name := wire.ObjectVersion{ObjectID: wire.ObjectID{Name: r.PathValue("name"), Site: query.Get("site")}}
	if query.Has("version") {
		if name.Version, err = strconv.ParseUint(query.Get("version"), 10, 64); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "the version %.40q is not a number", query.Get("version"))
		}
	}
	if err := object.CheckName(name.Name); err != nil {
		return nil, badRequest(fmt.Errorf("%w; ask for /objects/NAME", err))
	}
	// The API applies the caller's filter, as it does to any other reader.
	return remote.Open[client.ObjectInfo](r.Context(), func(ctx context.Context, subject string, body []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		return s.node.AskOnBehalf(ctx, caller.User, subject, body)
	}, name)
}
