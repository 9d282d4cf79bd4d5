"""The stages. Each folder imports only the layers below it: see docs/architecture.md."""
