package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
)

// taken answers whether an upload under a name would replace an object, so that a page can ask before it sends the file.
func (c *console) taken(w http.ResponseWriter, r *http.Request, user login) error {
	object, err := readJSON[client.ObjectName](w, r)
	if err != nil {
		return err
	}
	taken, err := c.isTaken(r.Context(), user, object.Name)
	if err == nil {
		writeJSON(w, http.StatusOK, taken)
	}
	return err
}

// isTaken asks as the broker, since a user may replace an object of their own that their filter hides. A put would tell
// any publisher as much.
func (c *console) isTaken(ctx context.Context, user login, name string) (bool, error) {
	if !user.Is(access.Publisher) {
		return false, wire.Errorf(wire.CodeForbidden, "uploading needs the role publisher, which user %q lacks", user.User)
	}
	var versions []client.ObjectInfo
	err := wire.Call(ctx, c.node.Conn, wire.ObjectVersions, client.ObjectName{Name: name, Site: c.node.Site}, &versions)
	if refusal, refused := errors.AsType[*wire.Error](err); refused && refusal.Code == wire.CodeNotFound {
		return false, nil
	}
	return len(versions) > 0, err
}

// upload stores the body as the object that the query names. It holds only a few chunks at a time.
func (c *console) upload(w http.ResponseWriter, r *http.Request, user login) error {
	query := r.URL.Query()
	put, api := wire.ObjectPut{Name: query.Get("name"), Labels: query["label"]}, c.as(user)
	// The name may also be taken while the file is on its way, so it is checked at both ends.
	unlessTaken := func(ctx context.Context, subject string, body []byte) ([]byte, error) {
		if !query.Has("replace") && (subject == wire.ObjectBegin || subject == wire.ObjectCommit) {
			if taken, err := c.isTaken(ctx, user, put.Name); err != nil {
				return nil, err
			} else if taken {
				return nil, wire.Errorf(wire.CodeConflict, "this site has an object named %.200q; choose another name, or upload again and replace it", put.Name)
			}
		}
		return api(ctx, subject, body)
	}
	info, err := remote.Put[client.ObjectInfo](r.Context(), unlessTaken, put, remote.Source{Content: r.Body})
	if err == nil {
		writeJSON(w, http.StatusOK, info)
	}
	return err
}

// download passes a request on to /objects, which knows logins and not sessions.
func (c *console) download(w http.ResponseWriter, r *http.Request, user login) error {
	http.StripPrefix("/console", c.node.HTTP).ServeHTTP(w, user.proof.WithContext(r.Context()))
	return nil
}
