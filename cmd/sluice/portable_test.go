package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// filesFor parses the files that a system would compile, of this module and of package syscall.
func filesFor(t *testing.T, system string) (own map[string]*ast.File, syscalls []*ast.File) {
	const format = `{{if or (eq .ImportPath "syscall") (and .Module .Module.Main)}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	list := exec.Command("go", "list", "-buildvcs=false", "-deps", "-f", format, ".")
	list.Env, list.Stderr = append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0"), t.Output()
	paths, err := list.Output()
	if err != nil {
		t.Fatalf("a package has no files for %s: %v", system, err)
	}
	own = map[string]*ast.File{}
	for path := range strings.Lines(string(paths)) {
		path = strings.TrimSpace(path)
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if file.Name.Name == "syscall" {
			syscalls = append(syscalls, file)
		} else {
			own[path] = file
		}
	}
	return own, syscalls
}

func declaredIn(files []*ast.File) map[string]bool {
	names := map[string]bool{}
	for _, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				names[node.Name.Name] = names[node.Name.Name] || node.Recv == nil
				return false
			case *ast.TypeSpec:
				names[node.Name.Name] = true
			case *ast.ValueSpec:
				for _, name := range node.Names {
					names[name.Name] = true
				}
			}
			return true
		})
	}
	return names
}

// Compiling for another system takes minutes, so this looks only for what usually stops it.
func TestSystemCallsExistOnEverySystemOfARelease(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		own, syscalls := filesFor(t, system)
		exists := declaredIn(syscalls)
		if len(own) == 0 || !exists["SIGTERM"] {
			t.Fatalf("the files for %s were not found", system)
		}
		for path, file := range own {
			for node := range ast.Preorder(file) {
				use, _ := node.(*ast.SelectorExpr)
				if use == nil {
					continue
				}
				from, _ := use.X.(*ast.Ident)
				if from.String() == "syscall" && !exists[use.Sel.Name] || from.String() == "unix" && system == "windows" {
					t.Errorf("%s uses %s.%s, which %s lacks; move that to a file for its own systems", filepath.Base(path), from, use.Sel, system)
				}
			}
		}
	}
}
