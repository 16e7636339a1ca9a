package wire

// TypeSubject takes a TypeRequest and answers with a TypeReply.
const TypeSubject = APIPrefix + "type"

// TypeRequest asks for a Protobuf type, by its full name.
type TypeRequest struct {
	Name string `json:"name"`
}

// TypeReply describes one.
type TypeReply struct {
	// DescriptorSet is an encoded google.protobuf.FileDescriptorSet. It has all the broker's types if they fit a reply, and
	// otherwise this one's file and its imports.
	DescriptorSet []byte `json:"descriptor_set"`
}

// PayloadsStatus is the section "payloads" of a status.
type PayloadsStatus struct {
	// Packages has a digest of the Protobuf types in each.
	Packages map[string]string `json:"packages,omitempty"`
	// Opaque counts the messages that had no fields, by their Protobuf type or media type.
	Opaque map[string]uint64 `json:"opaque,omitempty"`
	// Warnings name the nodes whose types differ.
	Warnings []string `json:"warnings,omitempty"`
}
