// Command consumer deletes the key of each changed row, with go-mysql's canal package.
// Its arguments are described in xtask/src/bench/peers/consumers.rs.
package main

import (
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/gomodule/redigo/redis"
)

const (
	batchLimit      = 4096
	batchesInFlight = 16
	keysACommand    = 64
)

var prefixes = map[string]string{"t": "product:", "sbtest1": "sbtest:"}

type handler struct {
	canal.DummyEventHandler
	changed chan<- []any
}

func (h *handler) OnRow(event *canal.RowsEvent) error {
	prefix, column := prefixes[event.Table.Name], event.Table.PKColumns[0]
	keys := make([]any, 0, len(event.Rows))
	for i, row := range event.Rows {
		// An update is two rows, which mostly share their id.
		if i > 0 && row[column] == event.Rows[i-1][column] {
			continue
		}
		switch id := row[column].(type) {
		case int64:
			keys = append(keys, prefix+strconv.FormatInt(id, 10))
		case int32:
			keys = append(keys, prefix+strconv.Itoa(int(id)))
		default:
			log.Fatalf("an id is a %T", id)
		}
	}
	h.changed <- keys
	return nil
}

// unlink sends all that has arrived as one batch, while canal decodes on.
// It reads the replies to a batch only once that is the oldest of batchesInFlight.
func unlink(cache redis.Conn, changed <-chan []any) {
	repliesDue := make(chan int, batchesInFlight)
	for keys := range changed {
		for len(changed) > 0 && len(keys) < batchLimit {
			keys = append(keys, <-changed...)
		}
		commands := 0
		for chunk := range slices.Chunk(keys, keysACommand) {
			check(cache.Send("UNLINK", chunk...))
			commands++
		}
		check(cache.Flush())
		repliesDue <- commands
		if len(repliesDue) == batchesInFlight {
			for range <-repliesDue {
				_, err := cache.Receive()
				check(err)
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	// GOGC: Go's guide to its collector trades memory for CPU time with this.
	debug.SetGCPercent(400)

	config := canal.NewDefaultConfig()
	config.Addr, config.User, config.Password = "127.0.0.1:"+os.Args[1], "peer", "demo-password"
	// With no path to mysqldump, there is no snapshot.
	config.Dump.ExecutionPath = ""
	// The rows of other tables are not decoded. ParseTime and UseDecimal stay off, which is the cheaper.
	config.IncludeTableRegex = []string{`^bench\.(t|sbtest1)$`}
	stream, err := canal.NewCanal(config)
	check(err)

	changed := make(chan []any, batchLimit)
	cache, err := redis.Dial("tcp", "127.0.0.1:"+os.Args[2])
	check(err)
	go unlink(cache, changed)
	stream.SetEventHandler(&handler{changed: changed})
	end, err := stream.GetMasterPos()
	check(err)
	check(stream.RunFrom(end))
}
