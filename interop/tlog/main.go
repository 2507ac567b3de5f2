// Checks a server's notes and proofs with the packages that verify Go's checksum database.
// It reads a claim as JSON from stdin, and exits with 1 unless all of it holds.
package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type claim struct {
	Key        string
	Checkpoint string
	// If it is given, Hashes prove that the checkpoint extends this one.
	Earlier string
	Hashes  tlog.TreeProof
	// The checkpoint's tree holds each of these.
	Records []record
}

type record struct {
	Stream    string
	Position  uint64
	Body      []byte
	Inclusion struct {
		Index  int64
		Hashes tlog.RecordProof
	}
}

// leaf is what the tree holds of a record, as docs/audit.md describes it.
func (r record) leaf() []byte {
	covered := binary.BigEndian.AppendUint64([]byte("macp-log/1"), uint64(len(r.Stream)))
	covered = binary.BigEndian.AppendUint64(append(covered, r.Stream...), r.Position)
	hash := sha256.Sum256(append(covered, r.Body...))
	return append(binary.BigEndian.AppendUint64(hash[:], r.Position), r.Stream...)
}

func open(signed string, verifier note.Verifier) (tree tlog.Tree, err error) {
	opened, err := note.Open([]byte(signed), note.VerifierList(verifier))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) != 4 || lines[0] != verifier.Name() {
		return tree, errors.New("the note is not a checkpoint of its key's origin")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

func check() error {
	var c claim
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	verifier, err := note.NewVerifier(strings.TrimSpace(c.Key))
	if err != nil {
		return err
	}
	tree, err := open(c.Checkpoint, verifier)
	if err != nil {
		return err
	}
	for _, r := range c.Records {
		leaf := tlog.RecordHash(r.leaf())
		if err := tlog.CheckRecord(r.Inclusion.Hashes, tree.N, tree.Hash, r.Inclusion.Index, leaf); err != nil {
			return err
		}
	}
	if c.Earlier == "" {
		return nil
	}
	earlier, err := open(c.Earlier, verifier)
	if err != nil {
		return err
	}
	return tlog.CheckTree(c.Hashes, tree.N, tree.Hash, earlier.N, earlier.Hash)
}

func main() {
	if err := check(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}
