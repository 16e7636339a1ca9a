package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/internal/wire"
)

// lengthVar declares a flag that takes a length of time. Unlike flags.DurationVar, it reads days.
func lengthVar(flags *pflag.FlagSet, into *time.Duration, name string, initial time.Duration, usage string) {
	*into = initial
	if flag := flags.VarPF((*lengthFlag)(into), name, "", usage); initial == 0 {
		flag.DefValue = "0" // which the help leaves out
	}
}

type lengthFlag time.Duration

// Set implements pflag.Value.
func (l *lengthFlag) Set(text string) error { return (*wire.Duration)(l).UnmarshalText([]byte(text)) }

// String implements pflag.Value.
func (l *lengthFlag) String() string { return time.Duration(*l).String() }

// Type implements pflag.Value.
func (*lengthFlag) Type() string { return "duration" }
