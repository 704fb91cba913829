// Package console serves the web console: static files that call the public
// API with the viewer's own rights. In static, core talks to the API and draws
// nothing, ui holds the parts that pages share, and pages has a file a page.
package console

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

//go:embed static
var static embed.FS

// policy allows only the console's own files, and no way to turn text into markup or script.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// The system's own table may map .js to a type that browsers refuse for modules.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Files returns a handler for each of the console's paths: the page at /, and the rest below /console/.
func Files() map[string]http.Handler {
	files := map[string]http.Handler{}
	// Neither walking nor reading an embedded folder can fail.
	_ = fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() {
			return nil
		}
		content, _ := static.ReadFile(name)
		address := "/console" + strings.TrimPrefix(name, "static")
		if name == "static/index.html" {
			address = "/"
		}
		files[address] = file{content, mediaTypes[path.Ext(name)], fmt.Sprintf(`"%x"`, xxhash.Sum64(content))}
		return nil
	})
	return files
}

type file struct {
	content        []byte
	mediaType, tag string
}

func (f file) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Type", f.mediaType)
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	// Browsers ask each time, so that an upgrade never mixes old and new modules.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", f.tag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(f.content))
}
