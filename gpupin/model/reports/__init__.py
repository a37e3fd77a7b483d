"""The rows that the commands and the dashboard show. Their JSON is a public interface."""
