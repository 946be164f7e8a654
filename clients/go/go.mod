module electd

go 1.19

require (
	golang.org/x/sys v0.18.0
	google.golang.org/grpc v1.64.1
	google.golang.org/protobuf v1.33.0
)
