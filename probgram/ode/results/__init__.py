"""What the ODE functions return, with its estimates, exports, plots and saved form."""
