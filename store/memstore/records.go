package memstore

type recordTable struct{}

func newRecordTable(Config) *recordTable { return &recordTable{} }
