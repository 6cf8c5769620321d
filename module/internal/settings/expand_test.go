package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func placeholderOf(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "value")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return "{file." + path + "}"
}

func TestAValueInAFileIsTheSameHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{"s3cret", "s3cret\r\n", "s3cret \n\n", "\ufeffs3cret\r\n\r\n", "\ns3cret\r"} {
		value, err := Expand("client_secret", placeholderOf(t, saved))
		require.NoError(t, err)
		assert.Equal(t, "s3cret", value, "%q", saved)
	}
	_, err := Expand("client_secret", placeholderOf(t, "\ufeff\r\n\r\n"))
	assert.ErrorContains(t, err, "is empty")
}

func TestTheSecretOfAStoreStaysAsItWasWhenThatWasEncrypted(t *testing.T) {
	resolved, err := Store{Postgres: placeholderOf(t, "\ufeffpostgres://db\n\n"), Secret: []string{placeholderOf(t, "s3cret\n\n")}}.Resolve()
	require.NoError(t, err)
	assert.Equal(t, Store{Postgres: "postgres://db", Secret: []string{"s3cret\n"}}, resolved)
}
