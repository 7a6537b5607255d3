package redisstore

type recordState struct{}

func newRecordState(*Store) *recordState { return &recordState{} }
func (*recordState) close() error        { return nil }
