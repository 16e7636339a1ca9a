package odn

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
)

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
	// The archive bears the version's time, so the same files do not always give the same bytes.
	tag := "W/" + strconv.Quote(o.Info.Hash)
	if header.Set("ETag", tag); r.Header.Get("If-None-Match") == tag {
		w.WriteHeader(http.StatusNotModified)
	} else if r.Method != http.MethodHead && object.WriteTar(w, o.Listing, o, o.Info.Time) != nil {
		panic(http.ErrAbortHandler) // breaks the connection, so that part of an archive cannot pass for all of it
	}
}

// openFor reads with the broker's own rights, and so applies the caller's itself.
func (s *service) openFor(r *http.Request) (*remote.Object[client.ObjectInfo], error) {
	caller, err := s.node.Policy().Login(r)
	if err != nil {
		return nil, err
	}
	if !caller.Is(access.Subscriber) {
		return nil, wire.Errorf(wire.CodeForbidden, "reading objects needs the role subscriber, which user %q lacks", caller.User)
	}
	name := wire.ObjectID{Name: r.PathValue("name"), Site: r.URL.Query().Get("site")}
	if err := object.CheckName(name.Name); err != nil {
		return nil, badRequest(fmt.Errorf("%w; ask for /objects/NAME", err))
	}
	o, err := remote.Open[client.ObjectInfo](r.Context(), remote.Over(s.node.Conn), name)
	if caller.Bound == nil || err == nil && matches(caller.Bound, o.Info) {
		return o, err
	}
	if err == nil {
		o.Close()
	}
	return nil, wire.Errorf(wire.CodeNotFound, "no object %q is whole here for user %q; if two sites use the name, add ?site=", name.Name, caller.User)
}
