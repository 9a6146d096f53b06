package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/dev/host"
)

const defaultVersion = "4.2.5"

// install is a RabbitMQ that can be run: native scripts or a Docker image.
type install struct {
	sbin  string // holds rabbitmq-server itself, not a wrapper that switches user
	bin   string // holds erl and epmd, when they are not on PATH
	env   []string
	image string
}

// environ is this process's environment without the user's own RabbitMQ settings.
func (i install) environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RABBITMQ_") })
	if i.bin != "" {
		env = append(env, "PATH="+i.bin+":"+os.Getenv("PATH"))
	}
	return append(env, i.env...)
}

// locate finds or gets a RabbitMQ. An empty version accepts any.
func locate(ctx context.Context, version string) (install, error) {
	var reasons []error
	for _, way := range []func(context.Context, string) (install, error){fromPath, fromConda, fromDocker, fromApt} {
		found, err := way(ctx, version)
		if err == nil || ctx.Err() != nil {
			return found, err
		}
		reasons = append(reasons, err)
	}
	return install{}, fmt.Errorf("no RabbitMQ to start: install micromamba, Docker or rabbitmq-server, or set %s to a broker's URL\n%w",
		EnvURL, errors.Join(reasons...))
}

func fromPath(_ context.Context, version string) (install, error) {
	server, err := exec.LookPath("rabbitmq-server")
	if err != nil {
		return install{}, err
	}
	bin := filepath.Dir(server)
	server, err = filepath.EvalSymlinks(server)
	if err != nil {
		return install{}, err
	}
	// Linux packages put a wrapper on PATH and the real script in lib.
	for _, script := range []string{server, filepath.Join(bin, "../lib/rabbitmq/bin/rabbitmq-server")} {
		script, _ = filepath.EvalSymlinks(script)
		sbin := filepath.Dir(script)
		if apps, _ := filepath.Glob(filepath.Join(sbin, "../plugins/rabbit-"+version+"*")); len(apps) > 0 {
			return install{sbin: sbin, bin: bin}, nil
		}
	}
	return install{}, fmt.Errorf("%s is not a RabbitMQ %s that can run privately", server, version)
}

func fromConda(ctx context.Context, version string) (install, error) {
	version = cmp.Or(version, defaultVersion)
	dir, err := host.Cached("rabbitmq-"+version, func(dir string) error {
		return host.InstallFromConda(ctx, dir, "rabbitmq-server="+version)
	})
	return install{sbin: filepath.Join(dir, "lib/rabbitmq/sbin"), bin: filepath.Join(dir, "bin")}, err
}

func fromDocker(ctx context.Context, version string) (install, error) {
	image := "rabbitmq:" + cmp.Or(version, defaultVersion) + "-management"
	if _, err := host.Run(ctx, "", "docker", "image", "inspect", image); err == nil {
		return install{image: image}, nil
	}
	_, err := host.Run(ctx, "", "docker", "pull", "--quiet", image)
	return install{image: image}, err
}

// fromApt unpacks the packages instead of installing them, which would need
// root and start a service that listens on every interface.
func fromApt(ctx context.Context, version string) (install, error) {
	dir, err := host.Cached("rabbitmq-apt", func(dir string) error {
		simulated, err := host.Run(ctx, "", "apt-get", "install", "--simulate", "--no-install-recommends", "rabbitmq-server")
		if err != nil {
			return err
		}
		download := []string{"apt-get", "download"}
		for line := range strings.Lines(simulated) {
			if words := strings.Fields(line); len(words) > 1 && words[0] == "Inst" {
				download = append(download, words[1])
			}
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if _, err := host.Run(ctx, dir, download...); err != nil {
			return err
		}
		// Debian's erl script has its installed place written into it.
		_, err = host.Run(ctx, dir, "sh", "-ec", `for deb in *.deb; do dpkg -x "$deb" .; rm "$deb"; done
			erl=usr/lib/erlang/bin/erl; [ ! -f $erl ] || sed -i 's|ROOTDIR=/usr/lib/erlang|ROOTDIR="$ERL_ROOTDIR"|' $erl`)
		return err
	})
	if err != nil {
		return install{}, err
	}
	sbins, _ := filepath.Glob(filepath.Join(dir, "usr/lib/rabbitmq/lib/rabbitmq_server-"+version+"*/sbin"))
	if len(sbins) == 0 {
		return install{}, fmt.Errorf("apt has no RabbitMQ %s", version)
	}
	found := install{sbin: sbins[0], bin: filepath.Join(dir, "usr/bin")}
	erlang := filepath.Join(dir, "usr/lib/erlang")
	if _, err := os.Stat(filepath.Join(erlang, "bin")); err == nil {
		found.env = []string{"ERL_ROOTDIR=" + erlang}
	}
	return found, nil
}
