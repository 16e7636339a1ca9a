package main

import (
	"bytes"
	"fmt"
	"html"
	"os"
	"path/filepath"
)

// A picture is an SVG image for the manual.
type picture struct{ bytes.Buffer }

func newPicture(title string, height float64) *picture {
	p := &picture{}
	fmt.Fprintf(p, `<svg xmlns="http://www.w3.org/2000/svg" width="690" height="%.0f" font-family="sans-serif" font-size="12" role="img">`+
		"\n<title>%s</title>\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", height, html.EscapeString(title))
	return p
}

func (p *picture) text(x, y float64, anchor, words string) {
	fmt.Fprintf(p, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=%q>%s</text>\n", x, y, anchor, html.EscapeString(words))
}

// save writes the picture into docs/images.
func (p *picture) save(name string) error {
	p.WriteString("</svg>\n")
	folder := filepath.Join("..", "docs", "images")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, name), p.Bytes(), 0o644)
}
