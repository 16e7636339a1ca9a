package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// objectQuietWait is how long `get --wait` waits before it says what for.
const objectQuietWait = 2 * time.Second

func newObjectGetCommand(env *environment) *cobra.Command {
	var name client.ObjectName
	var output string
	var wait bool
	var version uint64
	cmd := &cobra.Command{
		Use:   "get NAME",
		Short: "Read this site's copy of an object",
		Long: `Writes the object to standard output, a folder as a tar archive, or with -o to a path. It fails
unless the copy here is whole, and never needs the object's home. NAME/PATH reads one file of a folder.
With -o, files get their modes and times, and nothing inside a folder is written through a link.`,
		Example: `  coppice object get notes.txt
  coppice object get charts -o ./charts --wait
  coppice object get charts/cork.png -o cork.png
  coppice object get notes.txt --version 3`,
		Args: objectArguments("NAME", 0),
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			name.Name = args[0]
			if wait {
				if err := env.awaitObject(ctx, c, name); err != nil {
					return err
				}
			}
			o, err := c.OpenObjectVersion(ctx, name, version)
			if err != nil {
				return err
			}
			defer o.Close()
			return env.writeObject(o, output)
		}),
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to this `PATH`, where files appear whole")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the latest version is whole, and fetch one that is followed with --meta")
	addObjectVersionFlag(cmd, &version, "read version `N`, of those that 'object versions' lists")
	addObjectSiteFlag(cmd, &name.Site)
	return cmd
}

func (env *environment) writeObject(o *client.Object, output string) error {
	info := o.Info()
	if info.State == wire.ObjectPending {
		env.notef("this is version %d; a newer one is on its way, and --wait waits for it", info.Version)
	}
	if output == "" || output == "-" {
		if _, folder := o.Files(); folder && isTerminal(env.stdout) {
			return usagef("%s is a folder; write it out with -o PATH, or pipe it to tar", info.Name)
		}
		return o.Export(env.stdout)
	}
	err := saveObject(o, output)
	for _, conflict := range o.Conflicts() {
		env.notef("something of another kind was in the way, and is now %s", conflict)
	}
	if err != nil {
		return err
	}
	return env.reportObject(info, "wrote %v to %s, from version %d of %s", wire.Size(o.Size()), output, info.Version, info.Name)
}

// saveObject writes through a link, a device or a pipe, as a shell would, since Save works by renaming. A file
// that it reaches so is shown to nobody whom the object's mode shuts out.
func saveObject(o *client.Object, path string) error {
	entry, err := os.Lstat(path)
	if target, _ := os.Stat(path); err != nil || entry.Mode().IsRegular() || target != nil && target.IsDir() {
		return o.Save(path)
	}
	through, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	perm, known := o.Mode()
	if target, err := through.Stat(); err == nil && known && target.Mode().IsRegular() && target.Mode()&0o077&^perm != 0 {
		if err := through.Chmod(target.Mode() & (perm | 0o700)); err != nil {
			return errors.Join(err, through.Close())
		}
	}
	return errors.Join(o.Export(through), through.Close())
}

func (env *environment) awaitObject(ctx context.Context, c *client.Client, name client.ObjectName) error {
	var bar *progressbar.ProgressBar
	var shown client.ObjectInfo
	moved, said := time.Now(), ""
	finish := func() {
		if bar != nil {
			_ = bar.Finish() // a bar that cannot be drawn is no failure
		}
	}
	defer finish()
	_, err := c.AwaitObject(ctx, name, func(info client.ObjectInfo) {
		if info.Version == 0 {
			info.Waiting = "this site has not heard of it, and will only if it follows it"
		} else if info.Version != shown.Version {
			finish()
			bar = env.newProgress(info.Name, info.Size)
		}
		if info.Received != shown.Received {
			moved = time.Now()
		}
		if info.Waiting != "" && info.Waiting != said && time.Since(moved) > objectQuietWait {
			said, moved = info.Waiting, time.Now()
			if bar != nil {
				_ = bar.Clear()
			}
			env.notef("waiting for %s: %s", info.Name, info.Waiting)
		}
		shown = info
		if bar != nil {
			_ = bar.Set64(info.Received)
		}
	})
	return err
}
