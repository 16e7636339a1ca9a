package main

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

func newObjectPutCommand(env *environment) *cobra.Command {
	var put client.ObjectPut
	var watch bool
	cmd := &cobra.Command{
		Use:   "put PATH",
		Short: "Store a file or a folder as the next version of an object",
		Long: `Stores PATH, or standard input for -, with its modes, times and symbolic links, and returns once
it is on the broker's disk. Only files that have changed are read, and if none has there is no new
version. Labels, the author and the title stay as they were in the last version unless they are
given; any --label replaces all the labels.`,
		Example: `  coppice object put charts/ --label example.org/maps/coast
  coppice object put notes/ --watch --exclude '*.swp' --exclude .git
  pg_dump shop | coppice object put - --name backups/shop.sql
  coppice object put labels.txt --scheme`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] == "-" && put.Name == "" {
				return usagef("standard input has no name; give one with --name")
			}
			if len(args) == 1 && args[0] == "-" && watch {
				return usagef("standard input cannot be watched; give a file or a folder")
			}
			if err := object.Excludes(put.Exclude).Check(); err != nil {
				return usagef("--exclude %v", err)
			}
			return objectArguments("PATH", 0)(cmd, args)
		},
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			if watch {
				return env.watchObject(ctx, c, put, args[0])
			}
			info, err := env.putObject(ctx, c, put, args[0], func(string) {})
			if err != nil {
				return err
			}
			return env.reportPut(info)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&put.Name, "name", "", "the object's `NAME` (default: the last part of PATH)")
	flags.StringArrayVar(&put.Labels, "label", nil, "a `LABEL` such as example.org/maps/coast; may be repeated")
	flags.StringVar(&put.Author, "author", "", "who wrote it, such as an e-mail `ADDRESS` (default: the login, or the site)")
	flags.StringVar(&put.Title, "title", "", "a line of `TEXT` that describes it")
	flags.BoolVar(&put.Scheme, "scheme", false, "the file lists an authority's labels, in lines like 'example.org/maps: Maps'")
	flags.StringArrayVar(&put.Exclude, "exclude", nil, "leave out what matches `GLOB`: a name at any depth, or with a slash a path in the folder; may be repeated")
	flags.BoolVar(&put.AllowEmpty, "allow-empty", false, "let an empty file or folder replace a version that has content")
	flags.BoolVar(&watch, "watch", false, "keep running, and store a version whenever PATH has changed")
	return cmd
}

func (env *environment) reportPut(info client.ObjectInfo) error {
	if info.Unchanged {
		return env.reportObject(info, "%s is unchanged, and stays at version %d", info.Name, info.Version)
	}
	return env.reportObject(info, "stored %s, version %d: %v in %s, with %s",
		info.Name, info.Version, wire.Size(info.Size), countOf(info.Files, "file"), objectLabels(info.Labels))
}

// putObject stores what is at path. entering is called with each folder within it, before that is listed.
func (env *environment) putObject(ctx context.Context, c *client.Client, put client.ObjectPut, path string, entering func(name string)) (client.ObjectInfo, error) {
	content, size, folder := env.stdin, int64(-1), false
	if path != "-" {
		file, stat, err := openObjectSource(path)
		if err != nil {
			return client.ObjectInfo{}, err
		}
		defer file.Close()
		content, folder, put.Name = io.Reader(file), stat.IsDir(), cmp.Or(put.Name, filepath.Base(file.Name()))
		if stat.Mode().IsRegular() {
			size = stat.Size()
		}
	}
	bar := env.newProgress(put.Name, size)
	defer bar.Finish() //nolint:errcheck // a bar that cannot be drawn is no failure
	put.Progress = func(done, total int64) {
		if total > 0 && total != bar.GetMax64() {
			bar.ChangeMax64(total)
		}
		_ = bar.Set64(done)
	}
	if !folder {
		return c.PutObject(ctx, put, content)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return client.ObjectInfo{}, err
	}
	defer root.Close()
	return c.PutFolder(ctx, put, sourceFolder{root, entering})
}

// A sourceFolder is a file system that no link leads out of, also one that is made during a put. Unlike root.FS, it lists
// a folder whose name is not UTF-8, so that one run finds every name that cannot travel.
type sourceFolder struct {
	root     *os.Root
	entering func(name string)
}

func (s sourceFolder) Open(name string) (fs.File, error)      { return s.root.Open(name) }
func (s sourceFolder) Lstat(name string) (fs.FileInfo, error) { return s.root.Lstat(name) }
func (s sourceFolder) ReadLink(name string) (string, error)   { return s.root.Readlink(name) }

func (s sourceFolder) ReadDir(name string) ([]fs.DirEntry, error) {
	s.entering(name)
	return fs.ReadDir(struct{ fs.FS }{s}, name) // which then goes through Open
}

// openObjectSource opens by the absolute path, whose last part is a name even for ".".
func openObjectSource(path string) (*os.File, os.FileInfo, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, nil, err
	}
	file, err := os.Open(path)
	return file, stat, err
}
