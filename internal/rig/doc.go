// Package rig is the folder of what only tests and checks use: servers, faulty
// stores, generators and consumer programs. Nothing that a user links imports it.
package rig
