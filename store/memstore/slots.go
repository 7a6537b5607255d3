package memstore

type slotTable struct{}

func newSlotTable(Config) *slotTable { return &slotTable{} }
