"""What the API's calls do, apart from HTTP."""
