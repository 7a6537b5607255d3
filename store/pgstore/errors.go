package pgstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// SQLSTATE codes, from appendix A of PostgreSQL's manual.
const (
	connectionClass    = "08"
	divisionByZero     = "22012"
	activeTransaction  = "25001"
	readOnly           = "25006"
	idleTooLong        = "25P03"
	undefinedStatement = "26000"
	undefinedSchema    = "3F000"
	undefinedTable     = "42P01"
	duplicateStatement = "42P05"
)

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// refused reports whether the server itself turned a statement down, and so rolled back.
func refused(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(e.Code, connectionClass)
}

// explain adds the mend to an error that comes of how the database is set up.
func explain(err error) error {
	switch sqlState(err) {
	case undefinedTable:
		return fmt.Errorf("%w; call Migrate, or run SchemaSQL in your own migrations; if the tables are off the search path, set Config.Schema", err)
	case undefinedSchema:
		return fmt.Errorf("%w; create the schema, and then call Migrate", err)
	case duplicateStatement, undefinedStatement:
		return fmt.Errorf("%w; behind PgBouncer, add default_query_exec_mode=exec to the pool's URL", err)
	}
	return err
}

// asserting reads the reply to a statement that divides by zero unless something
// holds. Plain SQL has no other way to stop the statements sent along with it.
func asserting(otherwise error) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		if rows.Close(); sqlState(rows.Err()) == divisionByZero {
			return fmt.Errorf("%w (%w)", otherwise, rows.Err())
		}
		return rows.Err()
	}
}
