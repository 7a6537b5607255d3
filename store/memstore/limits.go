package memstore

type limitTable struct{}

func newLimitTable(Config) *limitTable { return &limitTable{} }
