"""The router inside other frameworks' agents. An adapter converts messages and swaps the model; it holds no policy."""
