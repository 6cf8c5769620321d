// Package postgres runs a PostgreSQL server of its own, on loopback, for tests and benchmarks.
package postgres

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// Server is one in a temporary folder.
type Server struct {
	dir, port string
	owner     *syscall.Credential
}

// initdb is on the PATH, or where Debian keeps it.
func initdb() string {
	if path, err := exec.LookPath("initdb"); err == nil {
		return path
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	return append(found, "")[0]
}

// Installed reports whether Start can work.
func Installed() bool { return initdb() != "" }

// Program is the path of one of the server's own programs.
func Program(name string) string {
	path, _ := filepath.EvalSymlinks(initdb()) // Only some of them may be linked into the PATH.
	return filepath.Join(filepath.Dir(path), name)
}

// Start returns once a new server accepts connections.
func Start() (*Server, error) {
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir}
	for _, step := range []func() error{s.chooseOwner, s.create, s.choosePort, s.Up} {
		if err := step(); err != nil {
			s.Remove()
			return nil, err
		}
	}
	return s, nil
}

// chooseOwner is needed because PostgreSQL refuses to run as root.
func (s *Server) chooseOwner() error {
	if os.Getuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, err1 := strconv.Atoi(nobody.Uid)
	gid, err2 := strconv.Atoi(nobody.Gid)
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return errors.Join(err1, err2, os.Chown(s.dir, uid, gid))
}

func (s *Server) create() error {
	return s.run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
}

func (s *Server) choosePort() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	_, s.port, _ = net.SplitHostPort(listener.Addr().String())
	return listener.Close()
}

// URL is that of a database. A new server has one, called postgres.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://test:hunter2@127.0.0.1:%s/%s?sslmode=disable", s.port, database)
}

// Up starts the server again after Crash.
func (s *Server) Up() error {
	return s.run("pg_ctl", "-w", "-l", "log", "-o", "-h 127.0.0.1 -c unix_socket_directories= -N 300 -p "+s.port, "start")
}

// Crash stops the server without a checkpoint.
func (s *Server) Crash() error { return s.run("pg_ctl", "-m", "immediate", "stop") }

// Remove ends the server and deletes its data.
func (s *Server) Remove() {
	_ = s.Crash()
	_ = os.RemoveAll(s.dir)
}

func (s *Server) run(program string, args ...string) error {
	cmd := exec.Command(Program(program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.owner}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
