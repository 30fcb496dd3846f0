"""The members of Tensor that compute nothing: attributes, conversions, text and pickles."""
