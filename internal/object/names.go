// Package object is what the client and the broker both know of an object's content: the rules for
// names and labels, how bytes are cut into chunks, and how a folder is listed.
package object

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxName = 1024
	// maxPart is what common file systems allow a file name.
	maxPart = 255
	maxText = 256
	maxLink = 4095
)

// The starts of the hidden names under which files are written out. No folder carries such a file.
const (
	// PartPrefix is for what is still being written.
	PartPrefix = ".coppice-part-"
	// AsidePrefix is for what has just been replaced, until it is known whose it is.
	AsidePrefix = ".coppice-aside-"
)

// Temporary reports whether a file's name is one of those.
func Temporary(name string) bool {
	return strings.HasPrefix(name, PartPrefix) || strings.HasPrefix(name, AsidePrefix)
}

func checkLink(target string) error {
	if err := checkLine(target, maxLink); err != nil {
		return fmt.Errorf("is a link whose target %w", err)
	}
	return nil
}

// CheckName refuses what could not be a path beneath a folder. Names are compared by their bytes,
// and never normalised.
func CheckName(name string) error {
	if err := checkPath(name, maxName); err != nil {
		return fmt.Errorf("the name %.80q %w", name, err)
	}
	return nil
}

// CheckLabel refuses what is not an authority followed by categories, such as example.org/maps/coast.
func CheckLabel(label string) error {
	if err := checkPath(label, maxText); err != nil {
		return fmt.Errorf("the label %.80q %w; write it like example.org/maps/coast", label, err)
	}
	return nil
}

// CheckText refuses an author or a title that is not one short line. what names it in the error.
func CheckText(what, text string) error {
	if err := checkLine(text, maxText); err != nil {
		return fmt.Errorf("the %s %.80q %w", what, text, err)
	}
	return nil
}

// CleanLabel drops the slashes that may surround a label, as in //example.org/maps/.
func CleanLabel(label string) string {
	if clean := strings.Trim(label, "/"); clean != "" {
		return clean
	}
	return label
}

// Beneath reports whether path is ancestor itself, or lies beneath it. It serves labels and names alike.
func Beneath(path, ancestor string) bool {
	rest, ok := strings.CutPrefix(path, ancestor)
	return ok && (rest == "" || rest[0] == '/')
}

// Authority is the first part of a label.
func Authority(label string) string {
	authority, _, _ := strings.Cut(label, "/")
	return authority
}

func checkLine(text string, most int) error {
	switch {
	case len(text) > most:
		return fmt.Errorf("has %d bytes; shorten it to %d", len(text), most)
	case !utf8.ValidString(text):
		return errors.New("is not valid UTF-8")
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("holds a control character")
	}
	return nil
}

func checkPath(path string, most int) error {
	if path == "" {
		return errors.New("is empty")
	}
	if err := checkLine(path, most); err != nil {
		return err
	}
	for part := range strings.SplitSeq(path, "/") {
		switch {
		case part == "":
			return errors.New("has a slash at one end, or two in a row")
		case part == "." || part == "..":
			return fmt.Errorf("has %q as a part, which could lead out of a folder", part)
		case len(part) > maxPart:
			return fmt.Errorf("has a part of %d bytes, and a file name holds %d at most", len(part), maxPart)
		}
	}
	return nil
}
