module github.com/weir/weir/contrib/weirecho

go 1.26.0

replace github.com/weir/weir => ../..

require (
	github.com/labstack/echo/v5 v5.4.7
	github.com/weir/weir v0.0.0-20261231091308-9b5a327b31a6
)

require (
	github.com/dunglas/httpsfv v1.1.2 // indirect
	github.com/go-chi/chi/v5 v5.5.0 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/time v0.15.0 // indirect
)
