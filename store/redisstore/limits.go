package redisstore

type limitState struct{}

func newLimitState(*Store, Config) *limitState { return &limitState{} }
func (*limitState) close() error               { return nil }
