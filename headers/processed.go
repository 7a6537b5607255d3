package headers

// NotProcessed is the field by which a refusal says, with the value "true", that
// nothing ran for this request. It says nothing of other requests with the same key.
const NotProcessed = "Weir-Not-Processed"
